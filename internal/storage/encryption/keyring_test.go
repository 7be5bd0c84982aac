package encryption

import (
	"regexp"
	"strings"
	"testing"
)

func TestAValueOpensOnlyWholeAndInItsPlace(t *testing.T) {
	ring, err := NewKeyring()
	if err != nil {
		t.Fatal(err)
	}
	sealed, err := ring[0].seal([]byte("text"), []byte("here"))
	if err != nil || labelOf(sealed) != ring[0].label {
		t.Fatalf("sealed %q, %v", sealed, err)
	}
	again, err := ParseKeyring(ring.Text())
	if err != nil {
		t.Fatal(err)
	}
	if plain, err := again[0].open(sealed, []byte("here")); err != nil || string(plain) != "text" {
		t.Errorf("opened %q, %v", plain, err)
	}
	if _, err := again[0].open(sealed, []byte("there")); err == nil {
		t.Error("a value opens under another key of the store")
	}
	for length := len(ring[0].label); length < len(sealed); length++ {
		if _, err := again[0].open(sealed[:length], []byte("here")); err == nil {
			t.Errorf("the first %d bytes open", length)
		}
	}
}

func TestABadKeyIsNamedByItsLineAndNotQuoted(t *testing.T) {
	for _, bad := range []string{"c2hvcnQ=", "correct-horse", strings.Repeat("ab", 32)} {
		if _, err := ParseKeyring("# keys\n\n" + bad); err == nil ||
			!strings.Contains(err.Error(), "line 3") || strings.Contains(err.Error(), bad) {
			t.Errorf("%s gives %v", bad, err)
		}
	}
}

// FuzzKeyring checks that a key file keeps its keys, in their order, when it is written again,
// and that an error tells only a line's number.
func FuzzKeyring(f *testing.F) {
	first, second := strings.Repeat("A", 43)+"=", strings.Repeat("Q", 43)+"="
	for _, seed := range []string{"", "# none\n", first, " " + second + " # new\r\n\n" + first + "\n" + second, first + "\n" + second[1:]} {
		f.Add(seed)
	}
	refusal := regexp.MustCompile(`^line \d+ is not a key: that is 32 random bytes as base64, such as "[a-z0-9 -]+" prints$`)
	f.Fuzz(func(t *testing.T, text string) {
		ring, err := ParseKeyring(text)
		if err != nil {
			if !refusal.MatchString(err.Error()) {
				t.Errorf("the error %q may quote the file", err)
			}
			return
		}
		again, err := ParseKeyring(ring.Text())
		if err != nil || len(again) != len(ring) {
			t.Fatalf("%d keys come back as %d, %v", len(ring), len(again), err)
		}
		for i, key := range ring {
			sealed, err := key.seal([]byte("text"), nil)
			if err != nil || again.index(labelOf(sealed)) != i {
				t.Fatalf("key %d has lost its place: %v", i, err)
			}
			if plain, err := again[i].open(sealed, nil); err != nil || string(plain) != "text" {
				t.Errorf("key %d opens %q, %v", i, plain, err)
			}
		}
	})
}
