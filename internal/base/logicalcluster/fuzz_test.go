package logicalcluster

import (
	"strings"
	"testing"
)

// FuzzPath demands that an accepted path comes apart into an id and valid names, and goes back together.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{
		"root", "root:a:b", "*", "?", "system:admin", "user", "user:", "user:ann@example.com:x", "user:user:user", "root::a", "root:a\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path, err := ParsePath(text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\r\n") || len(err.Error()) > 2500 {
				t.Fatalf("the refusal is not one short line: %q", err)
			}
			return
		}
		start, rest := path.Split()
		if string(path) != text || path.Depth() > MaxDepth || start == Unknown || (start == Wildcard) != (text == "*") {
			t.Fatalf("%q was accepted as %q, which starts at %q", text, path, start)
		}
		if !ValidName(string(start)) && start != Wildcard && !start.IsSystem() {
			t.Fatalf("%q starts at %q", text, start)
		}
		if plain := path.Unaliased(); plain.Unaliased() != plain || (rest != "" && plain != Path(start).Join(rest)) {
			t.Fatalf("%q stands for %q, but splits into %q and %q", text, plain, start, rest)
		}
		for parent, ok := path.Parent(); ok; parent, ok = path.Parent() {
			name := string(path[len(parent)+1:])
			if _, err := ParsePath(string(parent)); err != nil || !ValidName(name) || parent.Join(name) != path {
				t.Fatalf("%q has the parent %q: %v", path, parent, err)
			}
			path = parent
		}
		if top, rest := path.Split(); top != start || rest != "" {
			t.Fatalf("%q starts at %q, but its parents lead to %q", text, start, path)
		}
	})
}

// FuzzHome demands that any user's name gives a home of its own, which is neither a child nor a system cluster.
func FuzzHome(f *testing.F) {
	for _, seed := range []string{"ann", "", "oidc:ann", "system:admin", "a/b", "root", "Ünal"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, username string) {
		path, err := ParsePath(string(HomePath(username)))
		if id, rest := path.Split(); err != nil || id != HomeID(username) || rest != "" || id.IsGenerated() || id.IsSystem() || id == Root {
			t.Fatalf("the home of %q is %q, which leads to %q and %q: %v", username, path, id, rest, err)
		}
	})
}
