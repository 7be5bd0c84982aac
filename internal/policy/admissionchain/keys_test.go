package admissionchain

import (
	"crypto/sha256"
	"fmt"
	"go/scanner"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// keyPattern also finds the end of a key that the source puts together from parts.
	keyPattern        = regexp.MustCompile(`^[a-z0-9.%-]*(kcp\.io|coppice\.dev)/\S*$`)
	apiVersionPattern = regexp.MustCompile(`/v[0-9]\w*(/|$)`)

	clients = []string{"internal/app/agent", "internal/app/cli", "internal/app/operator", "internal/app/testkit"}
	// notOnObjects have the form of a key.
	notOnObjects = []string{
		// Users' extras.
		"authentication.kcp.io/cluster-name", "authentication.kcp.io/scopes",
		"authorization.kcp.io/cluster-name", "authorization.kcp.io/warrant",
		// Keys in etcd.
		"coppice.dev/holds/",
		// Annotations of audit events.
		"admission.kcp.io/provider-webhook-error", "apis.kcp.io/bind-refusal", "tenancy.kcp.io/workspace",
		// The domain that a LogicalCluster keeps for admins, and a limit of kcp's that it refuses.
		"coppice.dev/", "core.kcp.io/max-total-objects",
	}
)

// keysInSource returns the server's string literals that look like keys, each with a file that has it.
func keysInSource(t *testing.T) map[string]string {
	found, root := map[string]string{}, os.DirFS("../../..")
	visit := func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains(clients, name):
			return fs.SkipDir
		case entry.IsDir() || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") ||
			name == "internal/policy/admissionchain/keys.go" || name == "internal/storage/kv/compress_dictionary.go":
			return nil
		}
		source, err := fs.ReadFile(root, name)
		var tokens scanner.Scanner
		tokens.Init(token.NewFileSet().AddFile(name, -1, len(source)), source, nil, 0)
		for _, kind, text := tokens.Scan(); kind != token.EOF; _, kind, text = tokens.Scan() {
			text = strings.Trim(text, "\"`")
			if kind == token.STRING && keyPattern.MatchString(text) && !apiVersionPattern.MatchString(text) {
				found[text] = name
			}
		}
		return err
	}
	for _, folder := range []string{"apis", "internal"} {
		if err := fs.WalkDir(root, folder, visit); err != nil {
			t.Fatal(err)
		}
	}
	return found
}

func TestTheSourceUsesOnlyListedKeys(t *testing.T) {
	used := keysInSource(t)
	for key, file := range used {
		if ownerOf(key) == 0 && !slices.Contains(notOnObjects, key) {
			t.Errorf("%s uses %s, which clients are free to set: move it to %s/", file, key, ClosedDomain)
		}
	}
	for key := range keys {
		if used[key] == "" && key != ClosedDomain+"/" && key != ClaimedDomain+"/" {
			t.Errorf("%s is listed, but the server does not use it", key)
		}
	}
}

// Listing a key protects it from then on, but not from what tenants have stored while it was free.
func TestNoFreeKeyBecomesTrusted(t *testing.T) {
	trusted := slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(key string) bool { return keys[key] == writers })
	const settled = "7f1532338674"
	if got := fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(trusted, " ")))); got != settled {
		t.Errorf("the keys that the server trusts have changed, to the digest %s: a new one belongs in %s/", got, ClosedDomain)
	}
}
