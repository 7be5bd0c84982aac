package logicalcluster

import (
	"strings"
	"testing"
)

func TestIDsNameTheirShardAndNothingElse(t *testing.T) {
	seen := map[ID]bool{}
	for range 1000 {
		id := NewID("alpha")
		if !id.IsGenerated() || !strings.HasPrefix(string(id), ShardHash("alpha")[:3]) || seen[id] {
			t.Fatalf("NewID gave %q", id)
		}
		seen[id] = true
	}
	if NewID("alpha")[:3] == NewID("root")[:3] {
		t.Error("two shards share a hint")
	}
}

func TestPaths(t *testing.T) {
	alice := HomeID("alice@example.com")
	for text, want := range map[string]struct {
		start ID
		rest  string
	}{
		"root":                     {Root, ""},
		"root:a:b":                 {Root, "a:b"},
		"system:admin":             {SystemAdmin, ""},
		"*":                        {Wildcard, ""},
		"user:alice@example.com":   {alice, ""},
		"user:alice@example.com:x": {alice, "x"},
	} {
		path, err := ParsePath(text)
		if start, rest := path.Split(); err != nil || start != want.start || rest != want.rest {
			t.Errorf("%s: got %s and %q, %v", text, start, rest, err)
		}
	}
	for _, text := range []string{
		"", ":", "root:", "Root", "root::a", "root:*", "*:a", "?", "a/b", "user:", "user:a:B",
		"root" + strings.Repeat(":a", MaxDepth), strings.Repeat("a", 64),
	} {
		if _, err := ParsePath(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestOneUsersHomeIsNeverBelowAnothers(t *testing.T) {
	if child := HomePath("oidc").Join("alice"); HomePath("oidc:alice") == child {
		t.Errorf("both are %s", child)
	}
}
