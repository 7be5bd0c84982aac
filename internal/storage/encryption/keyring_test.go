package encryption

import (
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
