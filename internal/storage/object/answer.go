package object

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"slices"
	"sync"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

// Operation is a call of a Storage whose result can be a request's answer.
type Operation int

// The operations. Put is a create or an update.
const (
	Get Operation = iota + 1
	List
	Put
	Watch
)

// Answer lets the result of an operation reach the client without being decoded and
// encoded again. Where stored bytes are what the client would get, the Storage puts
// them here, and leaves the object that it was to fill empty. So only a request that does
// nothing with the result but send it, through Serializer, may have an Answer.
type Answer struct {
	Of Operation
	// JSON is set if the client gets compact JSON. Only watches gain anything without it.
	JSON bool

	// chunks are an object, or the items of a list with their commas. They are nil until filled.
	chunks [][]byte
	// borrowed go back to chunkPool once they have been sent.
	borrowed []*pooledChunk
}

// chunkBytes is above the size of a first write from which the upstream handler compresses.
const chunkBytes = 256 << 10

// chunkPool has the memory of long lists. One that is shorter than pooledFrom takes only what it needs.
var chunkPool = sync.Pool{New: func() any { return new(pooledChunk) }}

type pooledChunk [chunkBytes + chunkBytes/8]byte

const pooledFrom = 32 << 10

// Object returns the answer to a get, or nil if the Storage has filled the object instead.
func (a *Answer) Object() []byte {
	if a.chunks == nil {
		return nil
	}
	return a.chunks[0]
}

// answerTo returns the request's Answer if it is to that operation, and else nil.
func (t *Target) answerTo(operation Operation) *Answer {
	if t.Answer == nil || t.Answer.Of != operation {
		return nil
	}
	return t.Answer
}

// Reset empties an Answer, which may be nil, for the next part of a list.
func (a *Answer) Reset() {
	if a != nil {
		a.chunks, a.borrowed = nil, nil
	}
}

// TakeItems moves the items of a list to another Answer, so that this one's Serializer sends the list without them.
func (a *Answer) TakeItems() *Answer {
	taken := *a
	a.Reset()
	return &taken
}

// Items returns the pieces of text that stand between a list's brackets.
func (a *Answer) Items() [][]byte { return a.chunks }

// Recycle is Reset for an Answer whose bytes have all been sent. Others may then use its memory.
func (a *Answer) Recycle() {
	for _, chunk := range a.borrowed {
		chunkPool.Put(chunk)
	}
	a.Reset()
}

// answer fills the Answer if that will do, and else out.
func (s *Storage) answer(ctx context.Context, answer *Answer, stored *Stored, revision int64, out runtime.Object) error {
	v := answer.verbatim(s.Codec, stored)
	if v == nil {
		err := s.decodeOver(stored, revision, out)
		accounting.From(ctx).Memory.Raise(weigh(stored, out))
		return err
	}
	answer.chunks = [][]byte{append(v.appendJSON(nil, revision), '\n')}
	return nil
}

// verbatim returns nil unless the stored bytes can be sent. The Answer may be nil.
func (a *Answer) verbatim(codec Codec, stored *Stored) *verbatim {
	if a == nil || !a.JSON {
		return nil
	}
	return asVerbatim(codec, stored)
}

// addItem appends to a list the verbatim item, or if that is nil the decoded one.
func (a *Answer) addItem(v *verbatim, obj runtime.Object) (err error) {
	var chunk []byte
	switch last := len(a.chunks) - 1; {
	case last < 0:
	case len(a.chunks[last]) < chunkBytes:
		chunk, a.chunks = a.chunks[last], a.chunks[:last]
		if len(chunk) >= pooledFrom && len(a.borrowed) == 0 {
			chunk = append(a.borrow(), chunk...)
		}
		chunk = append(chunk, ',')
	default:
		chunk = append(a.borrow(), ',')
	}
	if v != nil {
		chunk = v.appendJSON(chunk, v.Revision)
	} else {
		var data []byte
		data, err = json.Marshal(obj)
		chunk = append(chunk, data...)
	}
	a.chunks = append(a.chunks, chunk)
	return err
}

func (a *Answer) borrow() []byte {
	chunk := chunkPool.Get().(*pooledChunk)
	a.borrowed = append(a.borrowed, chunk)
	return chunk[:0]
}

// Serializer returns one that sends the Answer in place of the empty object.
func (a *Answer) Serializer(plain runtime.NegotiatedSerializer) runtime.NegotiatedSerializer {
	return answerSerializer{plain, a}
}

type answerSerializer struct {
	runtime.NegotiatedSerializer
	answer *Answer
}

func (s answerSerializer) EncoderForVersion(encoder runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	return answerEncoder{s.NegotiatedSerializer.EncoderForVersion(encoder, version), s.answer}
}

type answerEncoder struct {
	runtime.Encoder
	answer *Answer
}

func (e answerEncoder) Encode(obj runtime.Object, w io.Writer) error {
	// After a timeout the Storage may still be at work, so a Status must not look at the chunks.
	if _, failed := obj.(*metav1.Status); failed || e.answer.chunks == nil {
		return e.Encoder.Encode(obj, w)
	}
	chunks := e.answer.chunks
	if e.answer.Of == List {
		const opening = `"items":[`
		empty, err := runtime.Encode(e.Encoder, obj)
		if err != nil {
			return err
		}
		before, after, found := bytes.Cut(empty, []byte(opening))
		if !found {
			return errors.New("the list has no place for its items")
		}
		chunks[0] = slices.Insert(chunks[0], 0, slices.Concat(before, []byte(opening))...)
		chunks[len(chunks)-1] = append(chunks[len(chunks)-1], after...)
	}
	for _, chunk := range chunks {
		if _, err := w.Write(chunk); err != nil {
			return err // and the connection may still be reading the chunk
		}
	}
	e.answer.Recycle()
	return nil
}
