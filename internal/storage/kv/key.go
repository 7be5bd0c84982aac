package kv

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"net/url"
	"strings"
)

// Key names one value. It is relative to the store's prefix in etcd, and is
// only ever made from escaped segments.
type Key string

// Prefix names every key below it. It ends in "/", so that "a/" never covers "a1/".
type Prefix string

// Range is a Key or a Prefix.
type Range interface {
	// Contains reports whether the range covers key.
	Contains(key Key) bool
	span() string
}

// The top-level areas of the key space. docs/internals/storage.md describes each.
const (
	Objects         Prefix = "o/"
	Indexes         Prefix = "i/"
	Work            Prefix = "w/"
	Paths           Prefix = "p/"
	Exports         Prefix = "x/"
	Schemas         Prefix = "s/"
	Meta            Prefix = "m/"
	Copies          Prefix = "f/"
	ReplicationSets Prefix = "u/"
	Relocations     Prefix = "r/"
	Deleted         Prefix = "d/"
)

// Epochs has keys whose writes change what many other keys mean. Such a write empties the cache.
const Epochs = Meta + "epoch/"

// Contains implements Range.
func (k Key) Contains(key Key) bool { return k == key }

// Contains implements Range.
func (p Prefix) Contains(key Key) bool { return strings.HasPrefix(string(key), string(p)) }

func (k Key) span() string    { return string(k) }
func (p Prefix) span() string { return string(p) }

// Key returns the key that the segments name below p. Segments may be any text.
func (p Prefix) Key(segments ...string) Key {
	if len(segments) == 0 {
		return Key(p)
	}
	below := p.In(segments...)
	return Key(below[:len(below)-1])
}

// In returns the prefix that the segments name below p.
func (p Prefix) In(segments ...string) Prefix {
	size := len(p)
	for _, segment := range segments {
		size += len(segment) + 1
	}
	var b strings.Builder
	b.Grow(size)
	b.WriteString(string(p))
	for _, segment := range segments {
		escape(&b, segment)
		b.WriteByte('/')
	}
	return Prefix(b.String())
}

// Split returns the segments of key that follow p, as they were before escaping.
func (p Prefix) Split(key Key) []string {
	segments := strings.Split(strings.TrimPrefix(string(key), string(p)), "/")
	if !strings.Contains(string(key), "%") {
		return segments
	}
	for i, segment := range segments {
		if segment == emptySegment {
			segments[i] = ""
		} else if plain, err := url.PathUnescape(segment); err == nil {
			segments[i] = plain
		}
	}
	return segments
}

// Hash returns a segment of fixed length for text that has no bound of its own.
func Hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

const emptySegment = "%"

// escape leaves ordinary names alone, so that keys sort as Kubernetes lists do.
// Its output survives path.Clean, which continue tokens go through.
func escape(b *strings.Builder, segment string) {
	if segment == "" {
		b.WriteString(emptySegment)
		return
	}
	const digits = "0123456789ABCDEF"
	dots := segment == "." || segment == ".."
	plain := 0
	for i := range len(segment) {
		if c := segment[i]; dots || c <= ' ' || c > '~' || c == '/' || c == '%' {
			b.WriteString(segment[plain:i])
			b.Write([]byte{'%', digits[c>>4], digits[c&15]})
			plain = i + 1
		}
	}
	b.WriteString(segment[plain:])
}

// spans yields the text of every Range that contains k.
func (k Key) spans() iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(k) {
			if k[i] == '/' && !yield(string(k[:i+1])) {
				return
			}
		}
		yield(string(k))
	}
}

// ObjectSegments returns the first four segments of a range of objects: group, resource,
// origin and cluster. They are still escaped. It reports false for any other range.
func ObjectSegments(within Range) (segments [4]string, ok bool) {
	rest, ok := strings.CutPrefix(within.span(), string(Objects))
	for i := 0; ok && i < len(segments); i++ {
		segments[i], rest, ok = strings.Cut(rest, "/")
	}
	return segments, ok
}

// resource returns "<group>/<resource>" for the key of an object.
func (k Key) resource() (string, bool) {
	rest, ok := strings.CutPrefix(string(k), string(Objects))
	if !ok {
		return "", false
	}
	group, tail, _ := strings.Cut(rest, "/")
	resource, _, _ := strings.Cut(tail, "/")
	return group + "/" + resource, true
}
