package transfer

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAnAdminRestoresAndClonesAWorkspace(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	provide(in.CreateChild("provider", kit.On("alpha")))
	team := in.team("team")
	shop := team.CreateChild("shop", kit.On("root"))
	furnish(shop, "root:provider")
	file := tempFile(t, "shop.snapshot")
	kit.Contains(t, in.run(team, "snapshot", "shop", "-o", file), "of root:team:shop to")

	in.run(team, "create", "workspace", "restored", "--from-snapshot", file, "--location-selector", "name=alpha")
	in.run(team, "create", "workspace", "clone", "--from", "shop", "--location-selector", "name=root")
	for _, name := range []string{"restored", "clone"} {
		made := below(team, name)
		wantFurnished(made)
		for path, field := range map[string]string{widgets + "/w": uid, secrets + "/token": ".data.token"} {
			if now := made.Get(path).OK().Field(field); now == "" || now == shop.Get(path).Field(field) {
				t.Errorf("%s has %q as %s of %s, want a new one", name, now, field, path)
			}
		}
		if got, want := made.Get(kit.Bindings).Field(".items[*].spec.reference.export.name"), shop.Get(kit.Bindings).
			Field(".items[*].spec.reference.export.name"); len(got) != len(want) {
			t.Errorf("%s binds %s, want %s", name, got, want)
		}
		wantCollected(made)
	}
	wantFurnished(shop)
	in.refuse(team, "already exists", "create", "workspace", "clone", "--from", "shop")

	t.Run("in another installation", func(t *testing.T) {
		other := single(t)
		there := other.team("there")
		other.refuse(there, "the APIExport root:provider:gadgets does not exist", "create", "workspace", "shop", "--from-snapshot", file)
		there.Get(kit.Workspaces).Has(kit.Names, "")
		provide(other.CreateChild("provider", ""))
		other.run(there, "create", "workspace", "shop", "--from-snapshot", file)
		wantFurnished(below(there, "shop"))
	})
}

func TestATreeIsClonedAcrossShardsWithItsOwnExportsAndTypes(t *testing.T) {
	t.Parallel()
	in := sharded(t)
	team := in.team("team")
	top := team.CreateChild("prod", kit.On("root"))
	identity := kit.ExportGadgets(top.CreateChild("z-provider", kit.On("alpha")))
	top.Post(kit.WorkspaceTypes, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: user}, spec: {"+
		"extend: {with: [{name: universal, path: root}]}, "+
		"defaultAPIBindings: [{path: 'root:team:prod:z-provider', export: gadgets}]}}").OK()
	top.CreateChild("a-typed", "type: {name: user}").Post(kit.Gadgets, kit.Gadget("name: typed")).OK()
	furnish(top.CreateChild("shop", kit.On("root")), "root:team:prod:z-provider")
	top.Patch(kit.Workspaces+"/shop", "{metadata: {annotations: {coppice.dev/protected: 'true'}}}").OK()

	kit.Contains(t, in.run(team, "create", "workspace", "alone", "--from", "prod"), "Left out 3 child workspaces")
	in.run(team, "create", "workspace", "staging", "--from", "prod", "--recursive")
	staging := below(team, "staging")
	wantFurnished(below(staging, "shop"))
	renewed := below(staging, "z-provider").Get(kit.Exports + "/gadgets").Field(".status.identityHash")
	if renewed == identity || renewed == "" {
		t.Errorf("the clone's export has the identity %q, want a new one", renewed)
	}
	below(staging, "shop").Get(kit.Bindings+"/gadgets").Has(".spec.reference.export.path", "root:team:staging:z-provider").
		Has(".status.boundResources[0].schema.identityHash", renewed)
	below(staging, "a-typed").Get(kit.Gadgets + "/typed").OK()
	staging.Get(kit.Workspaces+"/a-typed").Has(".spec.type.path", "root:team:staging")
	staging.Get(kit.Workspaces+"/z-provider").Has(shardOf, "alpha")
	team.Delete(kit.Workspaces+"/staging").Want(http.StatusForbidden, "protected")
	in.root.Check()
	in.alpha.Check()

	// The copies of its providers' schemas, on their consumers' shard, make no tenants of their own.
	if top := in.run(in.Client, "top"); !strings.Contains(top, "root:team") || strings.Contains(top, "z-provider") {
		t.Errorf("the tenants are:\n%s", top)
	}

	file := tempFile(t, "prod.snapshot")
	kit.Contains(t, in.run(team, "snapshot", "prod", "-R", "-o", file), "3 workspaces below it")
	in.run(team, "create", "workspace", "again", "--from-snapshot", file)
	below(team, "again:z-provider").Get(kit.Exports+"/gadgets").Has(".status.identityHash", identity)
}

func TestASnapshotHoldsOnlyWhatItsTakerMayRead(t *testing.T) {
	t.Parallel()
	in := single(t)
	team, file := in.team("team"), tempFile(t, "s")
	team.Post(secrets, "{metadata: {name: password}}").OK()
	grant(team, "bob", mayIn)
	in.refuse(as(team, "bob"), "/snapshot", "snapshot", "-o", file)
	grant(team, "bob", `{nonResourceURLs: [/snapshot], verbs: [get]}, {apiGroups: [core.kcp.io, apis.kcp.io, rbac.authorization.k8s.io], `+
		`resources: ["*"], verbs: [list]}, {apiGroups: [""], resources: [namespaces, configmaps, serviceaccounts], verbs: [list]}`)
	in.refuse(as(team, "bob"), `cannot list resource "secrets"`, "snapshot", "-o", file)
	if _, err := os.Stat(file); err == nil {
		t.Error("a snapshot that was refused has left a file")
	}

	grant(team, "bob", mayAll)
	team.CreateChild("private", "")
	in.refuse(as(team, "bob"), "cannot save root:team:private", "snapshot", "-R", "-o", file)
	kit.Contains(t, in.run(as(team, "bob"), "snapshot", "-o", file), "Left out 1 child workspace")

	in.root.Master.In("root:team:private").Delete(kit.LogicalCluster).OK()
	team.Await(kit.Workspaces+"/private", phase, "Unavailable")
	in.refuse(team, "private is unavailable: The LogicalCluster has been deleted", "snapshot", "-R", "-o", file)
}

func TestARestoreGrantsNothingAndLeavesNothingAfterAFailure(t *testing.T) {
	t.Parallel()
	in := single(t)
	provider := in.CreateChild("provider", "")
	identity, team, file := kit.ExportGadgets(provider), in.team("team"), tempFile(t, "s")
	source := in.CreateChild("source", "type: {name: universal}")
	furnish(source, "root:provider")
	source.Patch(kit.LogicalCluster, "{metadata: {labels: {mine: 'yes'}, annotations: {coppice.dev/max-objects: '999999'}}}").OK()
	in.run(source, "snapshot", "-o", file)
	restore := []string{"create", "workspace", "copy", "--from-snapshot"}
	in.refuse(team, "you may not bind it", append(restore, file)...)
	grant(provider, "alice", mayBind)

	whole, err := os.ReadFile(file)
	kit.Must(t, err)
	altered := bytes.Clone(whole)
	altered[len(altered)/2] ^= 1
	in.refuse(team, "altered", append(restore, kit.WriteFile(t, "altered", string(altered)))...)
	for _, cut := range []int{0, 10, len(whole) / 2, len(whole) - 1} {
		in.refuse(team, "cut off", append(restore, kit.WriteFile(t, "cut", string(whole[:cut])))...)
	}

	master, all := allGadgets(in.root, identity)
	watch := master.Watch(all + "?watch=true&resourceVersion=" + master.Get(all).OK().Field(version))
	limit := func(objects string) {
		in.In("root:team").Patch(kit.LogicalCluster, "{metadata: {annotations: {coppice.dev/max-objects: "+objects+"}}}").OK()
	}

	limit("'20'")
	in.refuse(team, "max-objects", append(restore, file)...)
	team.Get(kit.Workspaces).Has(kit.Names, "")
	kit.Contains(t, in.run(team, "undelete"), "No deleted workspace")

	limit("null")
	kit.Contains(t, in.run(team, append(restore, file)...), "coppice.dev/max-objects has been left out", `"kcp-admin" is an admin too`)
	made := below(team, "copy").Get(kit.LogicalCluster).Has(".metadata.labels.mine", "yes").Has(kit.Annotation("coppice.dev/max-objects"),
		"")
	// The provider has heard nothing of the failure, and hears of this one only now.
	watch.Want("ADDED", "g").Has(kit.Annotation("kcp.io/cluster"), made.Field(kit.Annotation("kcp.io/cluster")))
}

func TestAWorkspaceIsHiddenUntilItsRestoreHasFinished(t *testing.T) {
	t.Parallel()
	in := single(t)
	team := in.team("team")
	post := func(c *kit.Client, batch string) *kit.Response { return c.Post("/restore", batch) }
	const configMap = "{resource: {resource: configmaps}, objects: [{apiVersion: v1, kind: ConfigMap, " +
		"metadata: {namespace: default, name: half, labels: {tenancy.kcp.io/phase: Ready, kept: 'yes'}}}]}"
	post(team, configMap).Want(http.StatusConflict, "not being restored")

	team.Post(kit.Workspaces, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, "+
		"metadata: {name: new, annotations: {coppice.dev/restore: 'true'}}}").Has(phase, "Initializing")
	hidden := below(team, "new")
	post(hidden, configMap).OK()
	post(as(hidden, "bob"), configMap).Want(http.StatusForbidden)
	post(hidden, strings.Replace(configMap, "half", "'a/b'", 1)).Want(http.StatusBadRequest, "cannot name one")
	post(hidden, strings.Replace(configMap, "half", "Upper", 1)).Want(http.StatusUnprocessableEntity)
	post(hidden, strings.Replace(configMap, "ConfigMap", "Secret", 1)).Want(http.StatusBadRequest, "not served")
	// A child that is sent twice stays tied to its cluster.
	for _, saved := range []string{"first", "second"} {
		post(hidden, "{resource: {group: tenancy.kcp.io, resource: workspaces}, objects: [{apiVersion: tenancy.kcp.io/v1alpha1, "+
			"kind: Workspace, metadata: {name: child, uid: "+saved+"}}]}").OK()
	}
	hidden.Get(kit.ConfigMaps+"/half").Want(http.StatusServiceUnavailable, "being restored")
	const everywhere = "/clusters/*/api/v1/configmaps?fieldSelector=metadata.name=half"
	in.root.Master.Get(everywhere).Has(kit.Names, "")
	in.root.Check()

	post(hidden, "{finish: true, resource: {group: core.kcp.io, resource: logicalclusters}, objects: "+
		"[{apiVersion: core.kcp.io/v1alpha1, kind: LogicalCluster, metadata: {name: cluster}}]}").OK()
	team.Await(kit.Workspaces+"/new", phase, "Ready")
	hidden.Get(kit.ConfigMaps+"/half").Has(".metadata.labels.kept", "yes").Has(kit.Label("tenancy.kcp.io/phase"), "")
	in.root.Master.Get(everywhere).Has(kit.Names, "half")
	below(hidden, "child").Get(kit.LogicalCluster).Has(".spec.owner.uid", hidden.Get(kit.Workspaces+"/child").OK().Field(uid))
	post(hidden, configMap).Want(http.StatusConflict)
}

func TestManifestsAndASnapshotFromABackup(t *testing.T) {
	t.Parallel()
	in := single(t)
	provide(in.CreateChild("provider", ""))
	team, directory := in.team("team"), t.TempDir()
	shop := team.CreateChild("shop", "")
	furnish(shop, "root:provider")
	shop.CreateChild("orders", "").Post(kit.ConfigMaps, kit.ConfigMap("name: order")).OK()
	shop.Patch(kit.Namespaces+"/default", "{metadata: {labels: {changed: since-it-was-packed}}}").OK()

	kit.Contains(t, in.run(shop, "snapshot", "-R", "--yaml", directory), "Left out 2 Secrets")
	widget := filepath.Join(directory, "namespaces/default/widgets.example.io/w.yaml")
	text, err := os.ReadFile(widget)
	const want = "apiVersion: example.io/v1\nkind: Widget\nmetadata:\n  name: w\n  namespace: default\nspec:\n  size: 2\n"
	if string(text) != want {
		t.Errorf("the manifest is %q (%v), want %q", text, err, want)
	}
	_, err = os.Stat(filepath.Join(directory, "workspaces/orders/namespaces/default/configmaps/order.yaml"))
	kit.Must(t, err)
	in.refuse(shop, "no snapshot has written it", "snapshot", "--yaml", filepath.Join(directory, "workspaces/orders"))

	backup, file, coppice := tempFile(t, "backup"), tempFile(t, "s"), kit.NewCoppiceCommand(t, in.root.Kubeconfig)
	coppice.Run("", "backup", "-o", backup)
	wantCollected(shop)
	in.run(shop, "snapshot", "--yaml", directory)
	if _, err := os.Stat(widget); err == nil {
		t.Error("the manifest of a deleted object is still there")
	}
	in.refuse(team, "it has no workspace root:nowhere", "snapshot", "root:nowhere", "--from-backup", backup, "-o", file)
	kit.NewCoppiceCommand(t, "").Run("", "snapshot", ":root:team:shop", "-R", "--from-backup", backup, "-o", file)
	in.run(team, "create", "workspace", "monday", "--from-snapshot", file)
	wantFurnished(below(team, "monday"))
	below(team, "monday").Get(kit.Namespaces+"/default").Has(".metadata.labels.changed", "since-it-was-packed")
	below(team, "monday:orders").Get(kit.ConfigMaps + "/order").OK()
}
