package kv

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// FuzzKey demands that segments come back as they went in, and that only a key's own prefixes cover it.
func FuzzKey(f *testing.F) {
	f.Add("a", "b", "c", "a")
	f.Add("a/b", "", "..", "a")
	f.Add("%", "%2F", "\xff\x00", "")
	f.Add("a1", ".", "é ", "a")
	f.Fuzz(func(t *testing.T, first, second, third, other string) {
		segments := []string{first, second, third}
		key := Indexes.Key(segments...)
		if back := Indexes.Split(key); !slices.Equal(back, segments) {
			t.Fatalf("%q became %q, and then %q", segments, key, back)
		}
		if path.Clean(string(key)) != string(key) || strings.ContainsFunc(string(key), func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q would not survive a continue token", key)
		}
		if Indexes.In(other).Contains(key) != (other == first) || Indexes.In(first, other).Contains(key) != (other == second) ||
			Indexes.Key(first, second, other).Contains(key) != (other == third) {
			t.Fatalf("%q is confused with %q", key, other)
		}
		// The broadcaster finds a key's listeners by these.
		want := []string{Indexes.span(), Indexes.In(first).span(), Indexes.In(first, second).span(), key.span()}
		if spans := slices.Collect(key.spans()); !slices.Equal(spans, want) {
			t.Fatalf("%q lies in %q, want %q", key, spans, want)
		}
	})
}
