package object

import (
	"bytes"
	"context"
	"hash/maphash"
	"io"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// version is an object as it was before or after one event. All watches of a
// Storage that get the event share it, so it is decoded once, and encoded once for each format.
type version struct {
	source
	// stored and decoded must not be modified.
	stored  func() (*Stored, error)
	decoded func() (runtime.Object, error)
	// weight is set by decoded.
	weight int64

	mu     sync.Mutex
	events map[runtime.Identifier][]byte
}

type source struct {
	storage *Storage
	entry   *kv.Entry
	// revision is the event's.
	revision int64
}

func newVersion(ctx context.Context, of source) *version {
	// The watch that asks first may end while others wait for the result.
	ctx = context.WithoutCancel(ctx)
	v := &version{source: of}
	v.stored = sync.OnceValues(func() (*Stored, error) { return of.storage.Objects.Open(ctx, of.entry) })
	v.decoded = sync.OnceValues(func() (runtime.Object, error) {
		stored, err := v.stored()
		if err != nil {
			return nil, err
		}
		obj := of.storage.New()
		err = of.storage.decodeOver(stored, of.revision, obj)
		v.weight = weigh(stored, obj)
		return obj, err
	})
	return v
}

// passes asks a filter, which may be nil.
func (v *version) passes(filter func(*Stored) (bool, error)) (bool, error) {
	if filter == nil {
		return true, nil
	}
	stored, err := v.stored()
	if err != nil {
		return false, err
	}
	own := *stored // Meta remembers its result
	return filter(&own)
}

// recentVersions lets watches find each other's versions. It keeps none alive.
type recentVersions struct {
	mu    sync.Mutex
	slots [1024]weak.Pointer[version]
}

var slotSeed = maphash.MakeSeed()

func (r *recentVersions) find(of source, create func() *version) *version {
	slot := &r.slots[maphash.Comparable(slotSeed, of)%uint64(len(r.slots))]
	r.mu.Lock()
	defer r.mu.Unlock()
	found := slot.Value()
	if found == nil || found.source != of {
		found = create()
		*slot = weak.Make(found)
	}
	return found
}

// eventObject is a version on its way through the upstream watch handler, which has it encode the whole event.
type eventObject struct {
	*version
	// content returns what the event holds, for the one watch that encodes it.
	content func() runtime.Object
}

var _ runtime.CacheableObject = eventObject{}

func (eventObject) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e eventObject) DeepCopyObject() runtime.Object { return e }
func (e eventObject) GetObject() runtime.Object      { return e.content() }

func (e eventObject) CacheEncode(format runtime.Identifier, encode func(runtime.Object, io.Writer) error, w io.Writer) error {
	encoded, err := e.encoded(format, encode)
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

func (e eventObject) encoded(format runtime.Identifier, encode func(runtime.Object, io.Writer) error) ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if encoded, ok := e.events[format]; ok {
		return encoded, nil
	}
	var buffer bytes.Buffer
	if err := encode(e.content(), &buffer); err != nil {
		return nil, err
	}
	if e.events == nil {
		e.events = map[runtime.Identifier][]byte{}
	}
	e.events[format] = buffer.Bytes()
	return buffer.Bytes(), nil
}

// encodedObject is JSON that any encoder writes as it is.
type encodedObject []byte

var _ runtime.CacheableObject = encodedObject{}

func (encodedObject) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e encodedObject) DeepCopyObject() runtime.Object { return e }
func (e encodedObject) GetObject() runtime.Object      { return &runtime.Unknown{Raw: e} }

func (e encodedObject) CacheEncode(_ runtime.Identifier, _ func(runtime.Object, io.Writer) error, w io.Writer) error {
	_, err := w.Write(e)
	return err
}
