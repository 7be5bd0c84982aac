package operator

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// world is a host cluster, and an installation that its operator does not run.
type world struct {
	*cluster
	server *coppicetest.Server
}

func TestWorkspaceObjects(t *testing.T) {
	t.Parallel()
	const alone = "controllers={workspaceobject}"
	w := world{startCluster(t, alone, "checkInterval=1s"), coppicetest.Start(t)}
	t.Run("rights", func(t *testing.T) { testRightsAlone(t, w) })
	t.Run("quiet", func(t *testing.T) { testQuiet(t, w) })
	t.Run("backstop", func(t *testing.T) { testBackstop(t, w) })

	// From here on, only a watch can tell the operator of a change.
	w.helm(t, "upgrade", alone, "checkInterval=1h")
	w.awaitOperator(t)
	t.Run("crash", func(t *testing.T) { testCrash(t, w) })
	group(t, w, map[string]func(*testing.T, world){
		"policies": testPolicies, "fields": testFields, "order": testAnyOrder, "readiness": testReadiness,
		"refusals": testRefusals, "changed target": testChangedTarget, "conflict": testConflict,
		"deletion": testDeletion, "outage": testDeletionInOutage, "secrets": testSecrets, "kubeconfigs": testKubeconfigSecrets,
		"adoption": testAdoption,
	})
	t.Run("subsets", func(t *testing.T) { testSubsets(t, w.cluster) })
	if logs := w.logs(); strings.Contains(logs, "is forbidden: User \"system:serviceaccount:") {
		t.Errorf("the chart grants too little:\n%s", logs)
	}
}

// site is a namespace whose WorkspaceObjects lead to a workspace, through a gateway.
type site struct {
	*namespace
	*gateway
	workspace *coppicetest.Workspace
	// inside is an admin's own client for the workspace.
	inside *kit.Client
}

func (w world) newSite(t *testing.T) site {
	t.Helper()
	workspace := w.server.Workspace(t)
	s := site{w.newNamespace(t, "", false), newGateway(t, w.server.Config("root")), workspace, kit.NewClient(t, workspace.Config())}
	s.setSecret("access", "kubeconfig", s.kubeconfig)
	return s
}

// keepIn creates a WorkspaceObject. Its policies are YAML, or empty for the default.
func (s site) keepIn(path, name, policies, manifest string) *kit.Response {
	s.t.Helper()
	if policies != "" {
		policies = "managementPolicies: " + policies + ","
	}
	return s.create("WorkspaceObject", name,
		fmt.Sprintf(`rootShard: {kubeconfigSecretRef: {name: access}}, workspace: {path: %q}, %s manifest: %s`, path, policies, manifest))
}

func (s site) keep(name, policies, manifest string) {
	s.t.Helper()
	s.keepIn(s.workspace.Path, name, policies, manifest).OK()
}

func object(name string) string { return "workspaceobjects/" + name }

func (s site) edit(name, spec string) *kit.Response {
	s.t.Helper()
	return s.Patch(s.url(object(name)), "{spec: {"+spec+"}}")
}

func settings(name, data string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default}, data: {%s}}`, name, data)
}

// testPolicies takes each set of policies through a target that is missing, matches, drifts and goes, and then through its own deletion.
func testPolicies(t *testing.T, w world) {
	s := w.newSite(t)
	for i, policies := range []string{
		"[]", "[Observe]", "[Create]", "[Update]", "[Delete]", "[Create, Update]", "[Create, Delete]", "[Observe, Update, Delete]",
		"[Create, Update, Delete]", `["*"]`, "null", "",
	} {
		t.Log("the policies are", policies)
		allows := func(action string) bool {
			return strings.Contains(policies, action) || slices.Contains([]string{`["*"]`, "null", ""}, policies)
		}
		name, before := fmt.Sprint("p", i), len(s.seen(isWrite))
		target, manifest := kit.ConfigMaps+"/"+name, settings(name, "a: wanted")
		s.keep(name, policies, manifest)
		appears := func() {
			if !allows("Create") {
				s.await(object(name), "Available", "False/NotFound")
				s.inside.Post(kit.ConfigMaps, manifest).OK()
			}
			uid := s.inside.Await(target, ".data.a", "wanted").Field(".metadata.uid")
			s.Await(s.url(object(name)), ".status.target.uid", uid)
			s.await(object(name), "Synced", "True")
			s.await(object(name), "Ready", "True")
		}
		appears()
		if adopted := strings.Contains(s.inside.Get(target).Field(`.metadata.managedFields[?(@.operation=="Apply")].manager`),
			s.name+"/"+name); adopted != allows("Update") {
			t.Errorf("with %s, adopted is %t", policies, adopted)
		}

		s.inside.Patch(target, "{data: {a: drifted, theirs: stays}}").OK()
		if allows("Update") {
			s.inside.Await(target, ".data.a", "wanted").Has(".data.theirs", "stays")
		} else {
			drifted := s.await(object(name), "Synced", "False/Drifted").Has(kit.Condition("Available", "status"), "True")
			if text := message(drifted, "Synced"); !strings.HasSuffix(text, ": .data.a") {
				t.Errorf("the drift is reported as %q", text)
			}
			s.inside.Get(target).Has(".data.a", "drifted")
		}

		s.inside.Delete(target).OK()
		appears()
		s.remove(object(name))
		s.inside.Get(target).Want(map[bool]int{true: http.StatusNotFound, false: http.StatusOK}[allows("Delete")])
		for _, request := range s.seen(isWrite)[before:] {
			method, _, _ := strings.Cut(request, " ")
			if !allows(map[string]string{"POST": "Create", "PATCH": "Update", "DELETE": "Delete"}[method]) {
				t.Errorf("with %s the operator sent %s", policies, request)
			}
		}
	}
}

func testFields(t *testing.T, w world) {
	s := w.newSite(t)
	// What was created without Update can be dropped once Update is allowed.
	s.keep("a", "[Create]", settings("a", "kept: v1, dropped: v1"))
	s.await(object("a"), "Ready", "True")
	s.inside.Patch(kit.ConfigMaps+"/a", "{data: {theirs: v1}}").OK()
	s.edit("a", "manifest: {data: {kept: v2, dropped: null}}").OK()
	s.await(object("a"), "Synced", "False/Drifted")
	s.edit("a", "managementPolicies: [Create, Update]").OK()
	s.await(object("a"), "Synced", "True")
	s.inside.Get(kit.ConfigMaps+"/a").Has(".data", `{"kept":"v2","theirs":"v1"}`)

	// An addition inside a list that is owned as a whole is drift too.
	const role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/r"
	s.keep("role", "",
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r},
    rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]}`)
	s.await(object("role"), "Ready", "True")
	s.inside.Patch(role, `{rules: [{apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [one]}]}`).OK()
	s.inside.Await(role, ".rules[0].resourceNames", "")

	// A manifest may be one that kubectl has printed, of an object that is long gone.
	saved := string(s.inside.Post(kit.ConfigMaps, settings("saved", "a: b")).OK().Body)
	s.inside.Delete(kit.ConfigMaps + "/saved").OK()
	s.keep("saved", "", saved)
	s.await(object("saved"), "Ready", "True")

	// The server's spelling and defaults, and others' items in a shared list, are no drift.
	quota := `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: default, finalizers: [example.io/a]},
    spec: {hard: {count/secrets: 1000}}}`
	s.inside.Create(strings.Replace(quota, "[example.io/a]", "[example.io/b, example.io/a]", 1)).OK()
	s.keep("quota", "[Observe]", quota)
	s.await(object("quota"), "Synced", "True")
	s.inside.Patch("/api/v1/namespaces/default/resourcequotas/q", "{metadata: {finalizers: null}}").OK()
	kit.Contains(t, message(s.await(object("quota"), "Synced", "False/Drifted"), "Synced"), ".metadata.finalizers")

	s.keep("frozen", "", `{apiVersion: v1, kind: ConfigMap, metadata: {name: frozen, namespace: default}, immutable: true, data: {a: v1}}`)
	uid := s.await(object("frozen"), "Ready", "True").Field(".status.target.uid")
	s.edit("frozen", "manifest: {data: {a: v2}}").OK()
	kit.Contains(t, message(s.await(object("frozen"), "Available", "False/ManifestApplyFailed"), "Available"), "immutable")
	s.inside.Get(kit.ConfigMaps+"/frozen").Has(".metadata.uid", uid).Has(".data.a", "v1")
}

// testAnyOrder declares each thing before what it needs, and deletes them all at once.
func testAnyOrder(t *testing.T, w world) {
	s := w.newSite(t)
	inner := s.workspace.Path + ":outer:inner"
	s.keepIn(inner, "thing", "", `{apiVersion: example.io/v1, kind: Thing, metadata: {name: a, namespace: apps}, spec: {size: 3}}`).OK()
	s.await(object("thing"), "Ready", "False/WaitingForWorkspace")
	s.keepIn(s.workspace.Path+":outer", "inner", "", kit.Workspace("inner", "")).OK()
	s.await(object("inner"), "Ready", "False/WaitingForWorkspace")
	s.keep("outer", "", kit.Workspace("outer", ""))
	s.await(object("thing"), "Ready", "False/WaitingForAPI")
	s.keepIn(inner, "crd", "", kit.CRD("Thing", "Namespaced", "size: {type: integer}")).OK()
	s.await(object("thing"), "Ready", "False/WaitingForNamespace")
	s.keepIn(inner, "apps", "", `{apiVersion: v1, kind: Namespace, metadata: {name: apps}}`).OK()
	s.kubectl("", "wait", "workspaceobjects", "--all", "--for=condition=Ready", "--timeout=1m")
	const thing = "/apis/example.io/v1/namespaces/apps/things/a"
	id := s.inside.In(inner).Get(thing).Has(".spec.size", "3").Field(kit.Annotation("kcp.io/cluster"))
	s.Get(s.url(object("thing"))).Has(".status.target.cluster", id)
	kit.Contains(t, strings.Join(strings.Fields(s.kubectl("", "get", object("thing"))), " "),
		"WORKSPACE KIND TARGET SYNCED READY STATUS", inner+" Thing a True True ManifestApplied")

	// A workspace that someone deletes comes back, with all that was in it.
	s.inside.Delete(kit.Workspaces + "/outer").OK()
	kit.Eventually(t, func() error {
		if now := s.Get(s.url(object("thing"))); now.Field(".status.target.cluster") == id || now.Field(".status.target.uid") == "" {
			return fmt.Errorf("not made again: %s", now.Field(".status"))
		}
		return nil
	})
	s.inside.In(inner).Get(thing).OK()

	s.Delete(s.url("workspaceobjects")).OK()
	s.Await(s.url("workspaceobjects"), kit.Names, "")
	s.inside.Get(kit.Workspaces).Has(kit.Names, "")
}

func testReadiness(t *testing.T, w world) {
	s := w.newSite(t)
	s.keep("nowhere", "", kit.Workspace("nowhere", "location: {selector: {matchLabels: {region: moon}}}"))
	waiting := s.await(object("nowhere"), "Ready", "False/TargetNotReady").Has(kit.Condition("Available", "status"), "True")
	kit.Contains(t, message(waiting, "Ready"), "Scheduling")
	s.keepIn(s.workspace.Path+":nowhere", "content", "", settings("a", "")).OK()
	kit.Contains(t, message(s.await(object("content"), "Ready", "False/WaitingForWorkspace"), "Ready"), "Scheduling")

	provider := w.server.Workspace(t)
	s.keep("gadget", "", kit.Gadget("name: a, namespace: default"))
	s.keep("binding", "", kit.Binding("gadgets", provider.Path, "gadgets"))
	s.await(object("binding"), "Ready", "False")
	kit.ExportGadgets(kit.NewClient(t, provider.Config()))
	s.await(object("binding"), "Ready", "True")
	s.await(object("gadget"), "Available", "True")

	s.inside.Create(strings.Replace(kit.CRD("Thing", "Cluster", ""), "{type: object,",
		"{type: object, x-kubernetes-preserve-unknown-fields: true,", 1)).OK()
	s.keep("thing", "", `{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}}`)
	s.await(object("thing"), "Ready", "True")
	s.inside.Patch("/apis/example.io/v1/things/a", `{status: {conditions: [{type: Ready, status: "False", reason: Warming}]}}`).OK()
	kit.Contains(t, message(s.await(object("thing"), "Ready", "False/TargetNotReady"), "Ready"), "Warming")
	s.inside.Patch("/apis/example.io/v1/things/a", `{status: {conditions: [{type: Ready, status: "True"}]}}`).OK()
	s.await(object("thing"), "Ready", "True")
}

func testRefusals(t *testing.T, w world) {
	s := w.newSite(t)
	const invalid = http.StatusUnprocessableEntity
	s.keepIn("root", "a", `["*", Create]`, settings("a", "")).Want(invalid, "cannot stand beside")
	s.keepIn("root", "a", `[Destroy]`, settings("a", "")).Want(invalid, "Unsupported value")
	s.keepIn("root", "a", `[Create, Create]`, settings("a", "")).Want(invalid, "Duplicate value")
	s.keepIn("system:admin", "a", "", settings("a", "")).Want(invalid, "belongs to one shard")
	s.keepIn("root/../x", "a", "", settings("a", "")).Want(invalid, "spec.workspace.path")
	s.keepIn("root", "a", "", `{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}`).Want(invalid, "needs metadata.name")
	s.keepIn("root", "a", "", `{metadata: {name: a}}`).Want(invalid, "kind")
	s.create("WorkspaceObject", "a", "rootShard: {}, workspace: {path: root}, manifest: "+settings("a", "")).Want(invalid,
		"either ref or kubeconfigSecretRef")

	// A wrong scope names no target, so it can be corrected.
	s.keep("scope", "", kit.ConfigMap("name: a"))
	kit.Contains(t, message(s.await(object("scope"), "Available", "False/ManifestApplyFailed"), "Available"), "needs metadata.namespace")
	s.edit("scope", "manifest: {metadata: {namespace: default}}").OK()
	s.await(object("scope"), "Ready", "True")
	s.keep("other-scope", "", `{apiVersion: v1, kind: Namespace, metadata: {name: a, namespace: default}}`)
	kit.Contains(t, message(s.await(object("other-scope"), "Available", "False/ManifestApplyFailed"), "Available"), "not namespaced")
	for name, policies := range map[string]string{"applied": "", "posted": "[Create]"} {
		s.keep(name, policies, strings.Replace(settings(name, "a: b"), " data:", " dta:", 1))
		kit.Contains(t, message(s.await(object(name), "Available", "False/ManifestApplyFailed"), "Available"), "dta")
	}

	// This cluster does not even have the kind.
	s.create("WorkspaceObject", "ref", "rootShard: {ref: {name: main}}, workspace: {path: root}, manifest: "+settings("a", "")).OK()
	kit.Contains(t, message(s.await(object("ref"), "Available", "False/WorkspaceConnectionFailed"), "Available"), "RootShard")
	s.remove(object("ref"))
}

func testChangedTarget(t *testing.T, w world) {
	s := w.newSite(t)
	s.inside.Post(kit.Namespaces, "{metadata: {name: other}}").OK()
	s.inside.Post(kit.Namespaces+"/other/configmaps", kit.ConfigMap("name: a")).OK()
	s.keep("a", "", settings("a", "a: b"))
	s.await(object("a"), "Ready", "True")
	for _, change := range []string{
		"workspace: {path: root}", "rootShard: {kubeconfigSecretRef: {name: other}}",
		"manifest: {kind: Secret}", "manifest: {apiVersion: example.io/v1}", "manifest: {metadata: {name: b}}",
	} {
		s.edit("a", change).Want(http.StatusUnprocessableEntity, "cannot be changed")
	}
	s.edit("a", "manifest: {metadata: {namespace: other}}").OK()
	kit.Contains(t, message(s.await(object("a"), "Synced", "False/TargetChanged"), "Synced"), "other/a", "default/a")
	s.edit("a", "manifest: {metadata: {namespace: default}}").OK()
	s.await(object("a"), "Ready", "True")

	// Deletion follows the record, in whichever version is served.
	s.edit("a", "manifest: {apiVersion: v2}").OK()
	s.await(object("a"), "Ready", "False/WaitingForAPI")
	s.edit("a", "manifest: {metadata: {namespace: other}}").OK()
	s.remove(object("a"))
	s.inside.Get(kit.ConfigMaps + "/a").Want(http.StatusNotFound)
	s.inside.Get(kit.Namespaces+"/other/configmaps/a").Has(".data", "")
}

func testConflict(t *testing.T, w world) {
	s := w.newSite(t)
	// The rivals come at once, and by name the later would win. One is in another namespace, and takes another way to the workspace.
	far := site{w.newNamespace(t, "", false), newGateway(t, w.server.Config("")), s.workspace, s.inside}
	far.setSecret("access", "kubeconfig", far.kubeconfig)
	s.keep("z-first", "[Create, Update]", settings("a", "by: first"))
	far.keepIn(s.workspace.ID, "y-second", "", settings("a", "by: second")).OK()
	s.keep("x-third", "", settings("a", "by: third"))
	s.keep("observer", "[Observe]", settings("a", "by: first"))

	s.await(object("z-first"), "Ready", "True")
	s.await(object("observer"), "Synced", "True")
	kit.Contains(t, message(s.await(object("x-third"), "Ready", "False/Conflict"), "Ready"), "older WorkspaceObject")
	if text := message(far.await(object("y-second"), "Ready", "False/Conflict"), "Ready"); strings.Contains(text, "z-first") {
		t.Errorf("another namespace is told %q", text)
	}
	s.remove(object("x-third"))
	s.inside.Get(kit.ConfigMaps+"/a").Has(".data.by", "first")
	if writes := append(s.seen(isWrite), far.seen(isWrite)...); len(writes) != 1 {
		t.Errorf("want only the first writer's apply in %q", writes)
	}

	s.remove(object("z-first"))
	s.inside.Await(kit.ConfigMaps+"/a", ".data.by", "second")
	s.await(object("observer"), "Synced", "False/Drifted")
}

func testSecrets(t *testing.T, w world) {
	s := w.newSite(t)
	const (
		value, encoded = "hunter2-hunter2", "aHVudGVyMi1odW50ZXIy"
		target         = "/api/v1/namespaces/default/secrets/a"
	)
	secret := func(name, content string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: default}, %s}`, name, content)
	}
	s.keep("a", "", secret("a", "stringData: {password: "+value+", old: x}"))
	s.inside.Await(target, ".data.password", encoded)
	s.edit("a", "manifest: {stringData: {old: null}}").OK()
	s.inside.Await(target, ".data.old", "")
	s.inside.Patch(target, "{stringData: {password: changed}}").OK()
	s.inside.Await(target, ".data.password", encoded)

	s.keep("same", "[]", secret("a", "stringData: {password: "+value+"}"))
	s.await(object("same"), "Synced", "True")
	s.keep("differs", "[]", secret("a", "stringData: {password: "+value+"-too}"))
	s.await(object("differs"), "Synced", "False/Drifted")
	s.keep("list", "", secret("list", "data: {password: ["+value+"]}"))
	s.keep("nested", "", secret("nested", "stringData: {password: {a: "+value+"}}"))
	// A policy's message can quote anything.
	s.inside.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: loud}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]},
  validations: [{expression: "false", messageExpression: "'too weak: ' + string(object.data.password)"}]}}`).OK()
	s.inside.Create(
		`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: loud},
    spec: {policyName: loud, validationActions: [Deny]}}`).OK()
	s.inside.Create(secret("denied", "stringData: {password: "+value+"}")).Want(http.StatusUnprocessableEntity, "too weak: "+encoded)
	s.keep("denied", "", secret("denied", "stringData: {password: "+value+"}"))
	for _, name := range []string{"list", "nested", "denied"} {
		s.await(object(name), "Available", "False/ManifestApplyFailed")
		s.awaitEvent(name, "ManifestApplyFailed")
	}
	for place, text := range map[string]string{
		"a status": s.Get(s.url("workspaceobjects")).Field(".items[*].status"),
		"an event": string(s.Get(s.url("events")).Body), "the log": w.logs(),
	} {
		if strings.Contains(text, value) || strings.Contains(text, encoded) {
			t.Errorf("%s has the Secret's value: %s", place, text)
		}
	}
}

func testKubeconfigSecrets(t *testing.T, w world) {
	s := w.newSite(t)
	config := w.server.Config("")
	good := kubeconfigText(t, config)
	with := func(section, line string) string {
		return strings.Replace(good, section+":\n    ", section+":\n    "+line+"\n    ", 1)
	}
	s.create("WorkspaceObject", "a",
		fmt.Sprintf(`rootShard: {kubeconfigSecretRef: {name: own, key: value}}, workspace: {path: %q}, manifest: %s`,
			s.workspace.Path, settings("a", ""))).OK()
	refused := func(text string) {
		t.Helper()
		kit.Eventually(t, func() error {
			got := message(s.await(object("a"), "Available", "False/WorkspaceConnectionFailed"), "Available")
			if strings.Contains(got, config.BearerToken) {
				t.Fatalf("the status has the token: %s", got)
			} else if !strings.Contains(got, text) {
				return fmt.Errorf("want %q in %q", text, got)
			}
			return nil
		})
	}
	refused("the Secret own does not exist")
	s.setSecret("own", "kubeconfig", good)
	refused("has no key value")
	file := kit.WriteFile(t, "token", config.BearerToken)
	for _, bad := range []struct{ kubeconfig, text string }{
		{
			with("user", "exec: {apiVersion: client.authentication.k8s.io/v1, command: "+file+", interactiveMode: Never}"),
			"inline credentials only, but has exec",
		},
		{with("user", "tokenFile: "+file), "has tokenFile"},
		{with("user", "client-key: "+file), "has client-key"},
		{with("user", "auth-provider: {name: oidc}"), "has auth-provider"},
		{with("cluster", "certificate-authority: "+file), "has certificate-authority"},
		{"users: " + config.BearerToken, "cannot be parsed"},
		{strings.Replace(good, "https://", "https://me:"+config.BearerToken+"@", 1), "must name its server"},
		{with("cluster", "tls-server-name: elsewhere.example"), "not elsewhere.example"},
		{strings.Replace(good, "certificate-authority-data", "ignored", 1), "unknown authority"},
	} {
		s.setSecret("own", "value", bad.kubeconfig)
		refused(bad.text)
	}
	// As Windows saves it, and with a server that leads to another workspace.
	s.setSecret("own", "value", "\ufeff"+strings.ReplaceAll(kubeconfigText(t, w.server.Config("root:else/")), "\n", "\r\n"))
	s.await(object("a"), "Ready", "True")
	s.inside.Get(kit.ConfigMaps + "/a").OK()
}
