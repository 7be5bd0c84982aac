package durability

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// The backup was taken by the last release of storage format 1, which migrated nothing. In root:shop, the Databases "a" and "b" are
// stored as v1, while the export in root:provider has gone from kit.PrepareDatabases through "both" to "new". The Widget "a" is
// stored as v1 too, and its CRD has moved its storage to v2.
func TestObjectsLeftInARetiredVersionAreFoundKeptAndRecovered(t *testing.T) {
	t.Parallel()
	const backup, export = "testdata/retired-version.backup", kit.Exports + "/databases"
	if report := coppice(t, 2, "check", backup); strings.Count(report, "stranded object") != 2 {
		t.Errorf("want the two Databases in %s", report)
	}
	server := kit.NewProcess(t, "start", "--secure-port", "0")
	coppice(t, 0, "restore", backup, "--root-directory", server.Directory)
	server.Restart()
	provider, shop := server.Admin.In("root:provider"), server.Admin.In("root:shop")

	shop.Await(kit.CRDs+"/widgets.example.io", ".status.storedVersions[*]", "v2")
	failed := provider.Await(export, ".status.resources[*].failedObjects", "2").Has(".status.resources[*].storageVersions[*]", "v1 v2")
	kit.Contains(t, failed.Field(kit.Condition("StorageMigrated", "message")), "no longer has v1")
	shop.Patch(kit.DatabasesV2+"/a", "{spec: {tier: tin}}").Want(http.StatusForbidden, "stored as v1", "spec.sizeGB")
	shop.Delete(kit.DatabasesV2 + "/b").OK()
	kit.Contains(t, coppice(t, 2, "check", "--kubeconfig", server.Kubeconfig), "/a: it is stored as v1")

	provider.Create(kit.DatabaseSchema("bare", "v1", "v2")).OK()
	kit.OfferDatabases(provider, "bare").Want(http.StatusForbidden, "spec.sizeGB")
	kit.OfferDatabases(provider, "both").OK()
	provider.Await(export, kit.Condition("StorageMigrated", "status"), "True")
	kit.OfferDatabases(provider, "new").OK()
	shop.Patch(kit.DatabasesV2+"/a", "{spec: {tier: tin}}").Has(".spec.storage.gb", "50")

	// A migration that would lose a value is a finding too.
	shop.Patch(kit.CRDs+"/widgets.example.io",
		`{spec: {versions: [{name: v3, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}},
		{name: v2, served: true, storage: false,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`).OK()
	shop.Await(kit.CRDs+"/widgets.example.io", kit.Condition("StorageMigrated", "reason"), "ObjectsFailed")
	kit.Eventually(t, func() error {
		report, _ := kit.Coppice(t, "check", "--kubeconfig", server.Kubeconfig).CombinedOutput()
		if !strings.Contains(string(report), "/a: it is not migrated, since converting it from v2 to v3 would drop") {
			return fmt.Errorf("the Widget is not in %s", report)
		}
		return nil
	})
	shop.Delete("/apis/example.io/v2/widgets/a").OK()
	server.Check()
}
