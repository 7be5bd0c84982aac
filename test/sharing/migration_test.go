package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	databaseExport  = kit.Exports + "/databases"
	databaseBinding = kit.Bindings + "/databases"
	boundVersions   = ".status.boundResources[*].storageVersions[*]"
	boundSchema     = ".status.boundResources[*].schema.name"
	exportVersions  = ".status.resources[*].storageVersions[*]"
	sizes           = ".items[*].spec.storage.gb"
)

var migrated, published = kit.Condition("StorageMigrated", "status"), kit.Condition("SchemasPublished", "status")

// newDatabaseService has one consumer, with the Database "a".
func newDatabaseService(t *testing.T) (service, space) {
	t.Helper()
	s := service{space: newSpace(t), export: "databases"}
	kit.PrepareDatabases(s.Client)
	tenant := s.consumer()
	apply(tenant.Client, kit.DatabasesV1+"/a", kit.Database("a", "50")).OK()
	return s, tenant
}

func TestAVersionIsRetiredWithoutLoss(t *testing.T) {
	t.Parallel()
	s, tenant := newDatabaseService(t)
	full := s.consumer()
	const objects = 270 // more than one turn of the job takes
	for i := range objects {
		full.Post(kit.DatabasesV1, kit.Database(fmt.Sprint("d", i), "7")).OK()
	}
	kit.NewClient(t, coppicetest.Shared(t).MasterConfig(full.Path)).
		Patch(kit.LogicalCluster, `{metadata: {annotations: {coppice.dev/max-objects: "1", coppice.dev/max-bytes: "1"}}}`).OK()
	full.Post(kit.DatabasesV1, kit.Database("more", "7")).Want(http.StatusForbidden)
	kit.OfferDatabases(s.Client, "new").Want(http.StatusForbidden, "v1: the stored version is dropped", "StorageMigrated")

	kit.OfferDatabases(s.Client, "both").OK()
	s.Await(databaseExport, migrated, "True").Has(exportVersions, "v2").Has(".status.resources[*].remainingObjects", "")
	tenant.Await(databaseBinding, boundVersions, "v2")
	tenant.Get(kit.DatabasesV1+"/a").Has(".spec.sizeGB", "50").Has(".metadata.generation", "1")

	kit.OfferDatabases(s.Client, "new").OK()
	tenant.AwaitCode(kit.DatabasesV1, http.StatusNotFound)
	full.Get(kit.DatabasesV2).Has(sizes, strings.TrimSpace(strings.Repeat("7 ", objects)))
	tenant.Patch(kit.DatabasesV2+"/a", "{metadata: {labels: {a: b}}}").Has(".spec.storage.gb", "50")

	// The manager that applied v1 keeps what both versions have.
	const manifest = "{apiVersion: example.io/v2, kind: Database, spec: {%s}}"
	tenant.Do(http.MethodPatch, kit.DatabasesV2+"/a?fieldManager=other", "application/apply-patch+yaml",
		fmt.Sprintf(manifest, "tier: tin")).Want(http.StatusConflict, ".spec.tier")
	apply(tenant.Client, kit.DatabasesV2+"/a", fmt.Sprintf(manifest, "storage: {gb: 60}")).Has(".spec", `{"storage":{"gb":60}}`)
}

func TestNoChangeDropsAStoredFieldUnasked(t *testing.T) {
	t.Parallel()
	both := func(prefix string, oldNew ...string) string {
		return strings.NewReplacer(oldNew...).Replace(kit.DatabaseSchema(prefix, "v1", "v2"))
	}
	for name, c := range map[string]struct{ schema, conversion, want string }{
		"no conversion":      {both("next"), "", "v1 spec.sizeGB: is not kept by v2, the stored version"},
		"served, not stored": {kit.DatabaseSchema("next", "v2", "v1"), "", "v1 spec.sizeGB: is not kept by v2"},
		"a field without rule": {
			both("next", "tier: {type: string}, storage", "storage"), kit.DatabaseConversion("next"), "v1 spec.tier: is not kept by v2",
		},
		"a rule that fails": {
			both("next"), strings.Replace(kit.DatabaseConversion("next"), "int(self)", "int(self) / 0", 1), "fails on a stored object",
		},
		"removed": {strings.Replace(kit.DatabaseSchema("next", "v1"), "sizeGB", "size", 1), "", "v1 spec.sizeGB: is removed"},
		"retyped": {
			strings.Replace(kit.DatabaseSchema("next", "v1"), "sizeGB: {type: string", "sizeGB: {type: integer", 1),
			"", "v1 spec.sizeGB: the type changes",
		},
		"not served": {
			strings.Replace(kit.DatabaseSchema("next", "v1"), "served: true", "served: false", 1), "", "no version is served",
		},
		"dropped": {kit.DatabaseSchema("next", "v2"), "", "v1: the stored version is dropped"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, tenant := newDatabaseService(t)
			if c.conversion != "" {
				s.Create(c.conversion).OK()
			}
			// An export that names a missing schema cannot be refused, so the schema is held back when it comes.
			kit.OfferDatabases(s.Client, "next").OK()
			s.Create(c.schema).OK()
			kit.Contains(t, s.Await(databaseExport, published, "False").Field(kit.Condition("SchemasPublished", "message")), c.want)
			tenant.Patch(kit.DatabasesV1+"/a", "{metadata: {labels: {a: b}}}").Has(".spec", `{"sizeGB":"50","tier":"gold"}`)
			if name == "a rule that fails" {
				return // only the shard of the object can tell
			}

			kit.OfferDatabases(s.Client, "old").OK()
			s.Await(databaseExport, published, "True")
			kit.OfferDatabases(s.Client, "next").Want(http.StatusForbidden, c.want)
			s.Delete(databaseExport).OK()
			s.Create("{apiVersion: apis.kcp.io/v1alpha1, kind: APIExport, metadata: {name: databases}, "+
				"spec: {latestResourceSchemas: [next.databases.example.io]}}").
				Want(http.StatusForbidden, c.want)
		})
	}
}

func TestAProviderCanAskForALossButNotForALostVersion(t *testing.T) {
	t.Parallel()
	s, tenant := newDatabaseService(t)
	s.Delete(conversions + "/both.databases.example.io").OK()
	kit.OfferDatabases(s.Client, "both").Want(http.StatusForbidden, "An APIConversion named both.databases.example.io")
	s.Patch(databaseExport,
		`{metadata: {annotations: {coppice.dev/allow-data-loss: "new.databases.example.io, both.databases.example.io"}}}`).OK()
	kit.OfferDatabases(s.Client, "new").Want(http.StatusForbidden, "the stored version is dropped")
	kit.OfferDatabases(s.Client, "both").OK()
	s.Await(databaseExport, migrated, "True")
	tenant.Get(kit.DatabasesV1+"/a").Has(".spec", `{"tier":"gold"}`)
}

func TestAConversionInUseCannotBeTakenAway(t *testing.T) {
	t.Parallel()
	s, tenant := newDatabaseService(t)
	kit.OfferDatabases(s.Client, "both").OK()
	s.Await(databaseExport, migrated, "True")
	const conversion = conversions + "/both.databases.example.io"
	for _, direction := range []int{0, 1} {
		s.Do(http.MethodPatch, conversion, "application/json-patch+json",
			fmt.Sprintf("[{op: remove, path: /spec/conversions/%d}]", direction)).
			Want(http.StatusForbidden, "is not kept by")
	}
	s.Delete(conversion).OK()
	s.Delete(kit.Schemas + "/both.databases.example.io").OK()
	s.Create(kit.DatabaseSchema("both", "v1", "v2")).OK()
	s.Await(databaseExport, published, "False")
	tenant.Patch(kit.DatabasesV1+"/a", "{spec: {tier: tin}}").Has(".spec.sizeGB", "50")
	s.Create(kit.DatabaseConversion("both")).OK()
	s.Await(databaseExport, published, "True")
}

func TestOneObjectThatFailsHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s, tenant := newDatabaseService(t)
	odd := s.consumer()
	odd.Post(kit.DatabasesV1, kit.Database("odd", "plenty")).OK()
	odd.Post(kit.DatabasesV1, kit.Database("plain", "1")).OK()
	s.Patch(databaseExport, "{metadata: {annotations: {coppice.dev/allow-data-loss: both.databases.example.io}}}").OK()
	kit.OfferDatabases(s.Client, "both").Has(migrated, "False")
	s.Await(databaseExport, ".status.resources[*].failedObjects", "1")
	stuck := s.Await(databaseExport, ".status.resources[*].remainingObjects", "1").Has(exportVersions,
		"v1 v2").Has(kit.Condition("StorageMigrated", "reason"), "ObjectsFailed")
	if status := stuck.Field(".status"); strings.Contains(status, odd.ID) || strings.Contains(status, "plenty") {
		t.Errorf("whoever reads the export learns of a consumer from %s", status)
	}
	tenant.Await(databaseBinding, boundVersions, "v2")
	odd.Await(databaseBinding, boundVersions, "v1 v2")
	odd.Get(kit.DatabasesV1+"/odd").Has(".spec.sizeGB", "plenty")

	// A schema that waits for the migration follows by itself.
	kit.OfferDatabases(s.Client, "last").OK()
	s.Create(kit.DatabaseSchema("last", "v2")).OK()
	s.Await(databaseExport, published, "False")
	odd.Patch(kit.DatabasesV1+"/odd", "{spec: {sizeGB: '2'}}").OK()
	odd.Await(databaseBinding, boundSchema, "last.databases.example.io")
	odd.Get(kit.DatabasesV2).Has(sizes, "2 1")
	s.Await(databaseExport, migrated, "True").Has(published, "True")
}

func TestWhatABindingCopiesFollowsTheExportToItsEnd(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	plan, claims := kit.Annotation("extra.apis.kcp.io/plan"), ".status.exportPermissionClaims[*].resource"
	annotate := func(value string) {
		s.Patch(export, "{metadata: {annotations: {extra.apis.kcp.io/plan: "+value+"}}}").OK()
	}
	annotate("basic")
	tenant, leaving := s.consumer(onSecrets.accepted()), s.consumer()
	tenant.Post(secrets, secret("name: a")).Want(http.StatusCreated, "claimed.internal")
	leaving.Post(kit.Gadgets, kit.Gadget("name: a, finalizers: [example.io/hold]")).OK()
	defer leaving.Patch(kit.Gadgets+"/a", "{metadata: {finalizers: null}}")
	leaving.Delete(binding).OK()
	want := func(value, claimed string) {
		t.Helper()
		tenant.Await(binding, plan, value).Has(claims, claimed)
		leaving.Await(binding, plan, value).Has(claims, claimed)
	}
	annotate("gold")
	want("gold", "secrets")

	s.Delete(export).OK()
	want("", "")
	tenant.Await(secrets+"/a", ".metadata.labels", "")

	s.Create(kit.Example(t, "gadgets/export.yaml")).OK()
	s.ask(onSecrets)
	annotate("again")
	want("again", "secrets")
	s.awaitClaims(tenant)
	s.view("*").Get(allSecrets).Has(kit.Names, "a")
}

func TestASuccessorTakesOverAnUnfinishedMigration(t *testing.T) {
	t.Parallel()
	s, tenant := newDatabaseService(t)
	tenant.Post(kit.DatabasesV1, kit.Database("odd", "plenty")).OK()
	s.Patch(databaseExport, "{metadata: {annotations: {coppice.dev/allow-data-loss: both.databases.example.io}}}").OK()
	kit.OfferDatabases(s.Client, "both").OK()
	s.Await(databaseExport, ".status.resources[*].failedObjects", "1")

	const offer = "resources: [{group: example.io, name: databases, schema: %s.databases.example.io}]"
	s.Create(fmt.Sprintf(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: twin},
		spec: {identity: {secretRef: {namespace: kcp-system, name: databases}}, `+offer+`}}`, "both")).OK()
	tenant.Create(kit.Binding("twin", s.Path, "twin")).OK()
	tenant.Delete(databaseBinding).OK()
	tenant.Await(kit.Bindings+"/twin", boundVersions, "v1 v2")
	s.Patch(kit.Exports+"/twin", fmt.Sprintf("{spec: {"+offer+"}}", "new")).Want(http.StatusForbidden, "the stored version is dropped")
	tenant.Patch(kit.DatabasesV1+"/odd", "{spec: {sizeGB: '2'}}").OK()
	tenant.Await(kit.Bindings+"/twin", boundVersions, "v2")
}

func TestAMaintainedBindingFollowsTheExportsResourceSelector(t *testing.T) {
	t.Parallel()
	s := newClaimant(t)
	ask := func(name string) {
		s.Patch(oldExports+"/claimant", "{spec: {permissionClaims: [{resource: secrets, resourceSelector: [{name: "+name+"}]}]}}").OK()
	}
	ask("first")
	s.Create(fmt.Sprintf(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: kept},
		spec: {defaultAPIBindingLifecycle: Maintain, defaultAPIBindings: [{path: %q, export: claimant}],
    extend: {with: [{name: universal, path: root}]}}}`, s.Path)).OK()
	s.Create(kit.Workspace("child", fmt.Sprintf("type: {name: kept, path: %q}", s.Path))).OK()
	s.Await(kit.Workspaces+"/child", phase, "Ready")
	const bindings, selected = "/apis/apis.kcp.io/v1alpha1/apibindings", ".items[*].spec.permissionClaims[*].resourceSelector[*].name"
	child := s.In(s.Path + ":child")
	child.Await(bindings, selected, "first")
	ask("second")
	child.Await(bindings, selected, "second")
}
