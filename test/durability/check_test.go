package durability

import (
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/coppice-dev/coppice/internal/app/fsck"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func keysBelow(all content, prefix kv.Prefix) []kv.Key {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key kv.Key) bool { return !prefix.Contains(key) })
}

func (c content) entries(yield func(*kv.Entry, error) bool) {
	for _, key := range keysBelow(c, "") {
		if !yield(&kv.Entry{Key: key, Value: []byte(c[key])}, nil) {
			return
		}
	}
}

// find returns the first key with that start and that end.
func (c content) find(t *testing.T, start, end string) kv.Key {
	t.Helper()
	for _, key := range keysBelow(c, kv.Prefix(start)) {
		if strings.HasSuffix(string(key), end) {
			return key
		}
	}
	t.Fatalf("there is no key %s...%s", start, end)
	return ""
}

func TestCheckFindsEachPlantedFault(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	id := populate(t, server.Master.In("root"))
	sound := download(t, server.Master)
	find := func(start, end string) kv.Key { return sound.find(t, start, end) }
	run := func(all content) []fsck.Finding {
		report, err := fsck.Run(t.Context(), all.entries, nil)
		kit.Must(t, err)
		return report.Findings
	}
	if findings := run(sound); len(findings) > 0 {
		t.Fatalf("a sound store has the faults %v", findings)
	}

	var (
		cluster    = find("o/core.kcp.io/logicalclusters/-/"+id, "")
		workspace  = find("o/tenancy.kcp.io/workspaces/", "/tenant")
		settings   = find("o/core/configmaps/", "/settings")
		gadget     = find("o/example.io/gadgets/", "/owned")
		thing      = find("o/example.io/things/", "/owner")
		record     = find("x/", "/gadgets")
		schema     = find("s/"+string(record[2:]), "")
		binding    = find("i/binding/"+strings.SplitN(string(record), "/", 3)[2], "")
		export     = find("o/apis.kcp.io/apiexports/", "/gadgets")
		owner      = find("i/owner/", "/owned")
		quotaCount = find("i/quotas/", "")
		path       = kv.Key("p/root:tenant")
	)
	bound := kv.Key("o/apis.kcp.io/apibindings/-/" + strings.SplitN(string(binding), "/", 6)[5])
	const gone = "\x00gone"
	for _, planted := range []struct {
		key   kv.Key
		value string
		fault fsck.Fault
		at    kv.Key
	}{
		{cluster, gone, fsck.Orphaned, settings},
		{find("o/core/namespaces/", "/shop"), gone, fsck.Orphaned, settings},
		{find("o/apiextensions.k8s.io/", "/things.example.io"), gone, fsck.Orphaned, thing},
		{bound, gone, fsck.Orphaned, gadget},
		{export, gone, fsck.Orphaned, record},
		{record, gone, fsck.Orphaned, schema},
		{schema + "0", "{}", fsck.Orphaned, schema + "0"},
		{"x/a/b/c", `{"withdrawn": true}`, fsck.Orphaned, "x/a/b/c"},
		{"f/roster/root/%/m/roster", "{}", fsck.Orphaned, "f/roster/root/%/m/roster"},

		{record, gone, fsck.MissingKey, record},
		{schema, gone, fsck.MissingKey, schema},
		{"m/format", gone, fsck.MissingKey, "m/format"},

		{bound, gone, fsck.DanglingIndex, binding},
		{gadget, gone, fsck.DanglingIndex, owner},
		{binding, gone, fsck.DanglingIndex, find("i/consumed/", "/gadgets")},
		{export, gone, fsck.DanglingIndex, find("i/reach/", "/gadgets/root")},
		{cluster, gone, fsck.DanglingIndex, find("i/type/", id)},
		{find("o/core/events/", ""), gone, fsck.DanglingIndex, find("i/event/", "")},
		{find("o/core/resourcequotas/", ""), gone, fsck.DanglingIndex, find("i/quota-turn/", "")},
		{find("o/apiextensions.k8s.io/", "/rivals.example.io"), gone, fsck.DanglingIndex, find("i/conflict/", "")},
		{find("o/apis.kcp.io/apiexportendpointslices/", "/gadgets"), gone, fsck.DanglingIndex, find("i/slice/", "/gadgets")},
		{quotaCount, "2", fsck.DanglingIndex, quotaCount},
		{"i/link/a/b/c", "", fsck.DanglingIndex, "i/link/a/b/c"},
		{"i/owner/a/b/n/" + thing[2:], "", fsck.DanglingIndex, "i/owner/a/b/n/" + thing[2:]},

		{binding, gone, fsck.MissingIndex, binding},
		{owner, gone, fsck.MissingIndex, owner},
		{quotaCount, gone, fsck.MissingIndex, quotaCount},
		{find("i/type/", id), gone, fsck.MissingIndex, find("i/type/", id)},
		{find("i/event/", ""), gone, fsck.MissingIndex, find("i/event/", "")},
		{find("i/slice/", ""), gone, fsck.MissingIndex, find("i/slice/", "")},

		{cluster, gone, fsck.BrokenLink, workspace},
		{cluster, gone, fsck.BrokenLink, path},
		{workspace, gone, fsck.BrokenLink, cluster},
		{path, gone, fsck.BrokenLink, cluster},
		{path, sound["p/root:provider"], fsck.BrokenLink, path},
		{"p/root:stray", id, fsck.BrokenLink, "p/root:stray"},

		{settings, "", fsck.Damaged, settings},
		{settings, sound[settings][:40], fsck.Damaged, settings},
		{thing, sound[thing][:40], fsck.Damaged, thing},
		{thing, strings.Replace(sound[thing], `"size":3`, `"size";3`, 1), fsck.Damaged, thing},
		{thing, sound[gadget], fsck.Unreadable, thing},
		{record, "{", fsck.Unreadable, record},
		{schema, "{", fsck.Unreadable, schema},
		{"m/roster", "[", fsck.Unreadable, "m/roster"},

		{"z", "", fsck.Unknown, "z"},
		{"m/other", "", fsck.Unknown, "m/other"},
		{"i/other/a", "", fsck.Unknown, "i/other/a"},
		{"o/core/configmaps", "", fsck.Unknown, "o/core/configmaps"},
		{"p/a b", id, fsck.Unknown, "p/a b"},
	} {
		faulty := maps.Clone(sound)
		faulty[planted.key] = planted.value
		if planted.value == gone {
			delete(faulty, planted.key)
		}
		findings := run(faulty)
		if !slices.ContainsFunc(findings, func(f fsck.Finding) bool { return f.Fault == planted.fault && f.Key == planted.at }) {
			t.Errorf("with %s = %.20q there should be a %s at %s, but there are: %v",
				planted.key, planted.value, planted.fault, planted.at, findings)
		}
	}

	// The same state is sound while the job that ends it is open.
	sound[schema+"0"], sound["w/export/"+kv.Key(strings.SplitN(string(record), "/", 3)[2])] = "{}", ""
	if findings := run(sound); len(findings) > 0 {
		t.Errorf("an open job is taken for the faults %v", findings)
	}
}

func TestCheckReadsAnEtcdAndItsServer(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", address)
	sources := [][]string{{"check", "--etcd-servers", address}, {"check", "--kubeconfig", server.Kubeconfig}}
	for _, args := range sources {
		kit.Contains(t, coppice(t, 0, args...), "No faults", "workspaces: 1")
	}
	_, err := kvtest.Client(t, address).Put(t.Context(), "/coppice/p/root:stray", "\x1b[2J")
	kit.Must(t, err)
	for _, args := range sources {
		kit.Contains(t, coppice(t, 2, args...), `broken link p/root:stray: it leads to \x1b[2J`, "faults: 1")
	}
	kit.Contains(t, coppice(t, 1, "check", "--etcd-servers", address, "--etcd-prefix", "/typo"), "there is no data")
	if keys := kit.EtcdKeys(t, address)("p/"); len(keys) != 1 {
		t.Errorf("check has changed the paths: %v", keys)
	}
}

func TestCheckReadsAStoppedServersDirectory(t *testing.T) {
	t.Parallel()
	encryptWith := func(secret string) []string {
		return []string{"--encryption-provider-config", kit.WriteFile(t, "encryption.yaml", encryption("'*.*'", secret))}
	}
	server := kit.StartProcess(t, encryptWith("a")...)
	populate(t, server.Master.In("root"))
	server.Admin.In("root:tenant").Delete(secrets + "/password").OK()
	args := []string{"check", "--root-directory", server.Directory}
	kit.Contains(t, coppice(t, 1, args...), "a running server has it open", "--kubeconfig "+server.Kubeconfig)
	kit.Must(t, server.Stop(syscall.SIGTERM))

	before := fingerprint(t, server.Directory)
	kit.Contains(t, coppice(t, 0, args...), "No faults", "objects are encrypted")
	kit.Contains(t, coppice(t, 0, append(args, encryptWith("a")...)...), "No faults", "workspaces: 4")
	if output := coppice(t, 2, append(args, encryptWith("b")...)...); !strings.Contains(output, "unreadable value o/core/secrets/") ||
		strings.Contains(output, "/password") {
		t.Errorf("the wrong key should fail on all Secrets but the deleted one:\n%s", output)
	}
	if !maps.Equal(before, fingerprint(t, server.Directory)) {
		t.Error("check has changed the directory")
	}
	kit.Contains(t, coppice(t, 1, "check", "--root-directory", t.TempDir()), "holds no etcd")
}
