package kv

import (
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

// Names come from tenants, so no choice of them may make two keys meet, or lead out of a prefix.
func TestAnySegmentsStayApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "1", "-", "/", "%", "%2F", ".", "..", " ", "\x00", "é", "\xff", "", ":", "#"}
	segments := func() []string {
		made := make([]string, 1+random.IntN(3))
		for i := range made {
			for range random.IntN(3) {
				made[i] += pieces[random.IntN(len(pieces))]
			}
		}
		return made
	}
	for range 20000 {
		a, b := segments(), segments()
		key := Indexes.Key(a...)
		if back := Indexes.Split(key); !slices.Equal(back, a) {
			t.Fatalf("%q became %q, and then %q", a, key, back)
		}
		if path.Clean(string(key)) != string(key) {
			t.Fatalf("%q does not survive a continue token", key)
		}
		prefix := Indexes.In(b...)
		below := len(a) > len(b) && slices.Equal(a[:len(b)], b)
		if !strings.HasSuffix(string(prefix), "/") || prefix.Contains(key) != below {
			t.Fatalf("the prefix %q of %q and the key %q of %q: want contains = %v", prefix, b, key, a, below)
		}
	}
}
