package filewatch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

const pollInterval = 500 * time.Millisecond

// File is a path with the flag that named it.
type File struct{ Flag, Path string }

// Watcher follows the files of the values that were loaded through it. The zero Watcher is ready.
type Watcher struct {
	polls   []func()
	reloads atomic.Int64
}

// Reloads counts the changes that have taken effect.
func (w *Watcher) Reloads() int64 { return w.reloads.Load() }

// Run polls until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, poll := range w.polls {
			poll()
		}
	}, pollInterval)
}

// Value is what was made of the last good content of some files.
type Value[T any] struct {
	sources []File
	parse   func(contents [][]byte) (T, error)
	current atomic.Pointer[T]
	// seen and handled are fingerprints: of the last poll, and of what was last taken up or complained of.
	seen, handled string

	mu        sync.Mutex
	listeners []func()
}

// Load reads and parses the files, before the watcher runs. Its errors name the flags.
func Load[T any](w *Watcher, parse func(contents [][]byte) (T, error), sources ...File) (*Value[T], error) {
	v := &Value[T]{sources: sources, parse: parse}
	contents, err := v.read()
	if err == nil {
		err = v.take(contents)
	}
	if err != nil {
		return nil, err
	}
	v.handled = fingerprint(contents, nil)
	w.polls = append(w.polls, v.poll)
	v.OnChange(func() { w.reloads.Add(1) })
	return v, nil
}

// Get returns the present value.
func (v *Value[T]) Get() T { return *v.current.Load() }

// OnChange calls listener after each new value. It must not block.
func (v *Value[T]) OnChange(listener func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.listeners = append(v.listeners, listener)
}

func (v *Value[T]) poll() {
	contents, err := v.read()
	now, before := fingerprint(contents, err), v.seen
	// A file that is half written may well parse, so a change must last for two polls.
	v.seen = now
	if now == v.handled || now != before {
		return
	}
	v.handled = now
	if err == nil {
		err = v.take(contents)
	}
	if err != nil {
		klog.ErrorS(err, "A file has changed but cannot be used; keeping its former content")
		return
	}
	klog.InfoS("Reloaded", "files", v.describe())
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, listener := range v.listeners {
		listener()
	}
}

func (v *Value[T]) read() (contents [][]byte, _ error) {
	for _, source := range v.sources {
		text, err := fileutil.ReadText(source.Path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source.Flag, err)
		}
		contents = append(contents, text)
	}
	return contents, nil
}

func (v *Value[T]) take(contents [][]byte) error {
	value, err := v.parse(contents)
	if err != nil {
		return fmt.Errorf("%s: %w", v.describe(), err)
	}
	v.current.Store(&value)
	return nil
}

func (v *Value[T]) describe() string {
	var parts []string
	for _, source := range v.sources {
		parts = append(parts, source.Flag+": "+source.Path)
	}
	return strings.Join(parts, " and ")
}

func fingerprint(contents [][]byte, err error) string {
	if err != nil {
		return err.Error()
	}
	hash := sha256.New()
	for _, content := range contents {
		hash.Write(content)
	}
	return string(hash.Sum(nil))
}
