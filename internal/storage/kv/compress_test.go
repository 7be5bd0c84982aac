package kv

import (
	"bytes"
	"strings"
	"testing"
)

func TestTheDictionaryNeverChanges(t *testing.T) {
	if got := Hash(dictionaryText); got != "8ad19ee4a56d529830aa0df81b6bfbe0" {
		t.Errorf("the dictionary has the hash %s, so stored values would be misread", got)
	}
}

func TestOnlyTheServersOwnSmallValuesAreCompressed(t *testing.T) {
	text := []byte(strings.Repeat(`{"type":"WorkspaceScheduled","status":"True"}`, 20))
	for _, test := range []struct {
		key        Key
		value      []byte
		compressed bool
	}{
		{"o/tenancy.kcp.io/workspaces/0123/root/a", text, true},
		{packKey("a"), text, true},
		{"o/core/configmaps/-/root/default/a", text, false},
		{"o/example.io/things/crd/root/a.kcp.io", text, false},
		{"o/tenancy.kcp.io/workspaces/0123/root/a", bytes.Repeat(text, 20), false},
	} {
		stored := seal(test.key, test.value)
		if compressed := len(stored) < len(test.value); compressed != test.compressed {
			t.Errorf("%d bytes at %s are stored in %d", len(test.value), test.key, len(stored))
		}
		if entry := ParseEntry(test.key, stored); !bytes.Equal(entry.Value, test.value) {
			t.Errorf("%s comes back as %q, %v", test.key, entry.Value, entry.Err())
		}
		if size := (Record{Value: stored}).Size(); size < int64(len(test.value)) {
			t.Errorf("%d bytes at %s count as %d", len(test.value), test.key, size)
		}
	}
}
