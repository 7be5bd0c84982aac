package growth

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAMigrationWaitsForEveryShardAndOutlastsTheirRestarts(t *testing.T) {
	t.Parallel()
	in := install(t)
	provider, near, far := in.top().child("provider", "root"), in.top().child("near", "root"), in.top().child("far", "alpha")
	kit.PrepareDatabases(provider.Client)
	for _, tenant := range []space{near, far} {
		tenant.Create(kit.Binding("databases", provider.path, "databases")).Has(phase, "Bound")
	}
	const objects = 300
	for i := range objects {
		far.Post(kit.DatabasesV1, kit.Database(fmt.Sprint("d", i), "50")).OK()
	}
	const export, binding, versions = kit.Exports + "/databases", kit.Bindings +
		"/databases", ".status.boundResources[*].storageVersions[*]"
	migrated := kit.Condition("StorageMigrated", "status")
	kit.OfferDatabases(provider.Client, "new").Want(http.StatusForbidden, "the stored version is dropped")
	near.Post(kit.DatabasesV1, kit.Database("a", "50")).OK()

	first := far.Watch(kit.DatabasesV1 + "?watch=1&resourceVersion=" + far.Get(kit.DatabasesV1).Field(revision))
	kit.OfferDatabases(provider.Client, "both").Has(migrated, "False")
	first.Drain() // which ends when the shard has the new schema
	in.alpha.Kill()
	near.Await(binding, versions, "v2")
	in.root.Kill()
	in.root.Restart()
	kit.Eventually(t, func() error {
		if status := provider.Get(export); !strings.Contains(string(status.Body), `the shard \"alpha\" is unavailable`) {
			return fmt.Errorf("no outage in %s", status)
		}
		return nil
	})
	provider.Get(export).Has(migrated, "False").Has(".status.resources[*].storageVersions[*]", "v1 v2")
	wantOutage(t, kit.OfferDatabases(provider.Client, "new"), "alpha")

	in.alpha.Restart()
	provider.Await(export, migrated, "True").Has(".status.resources[*].storageVersions[*]", "v2")
	far.Await(binding, versions, "v2")
	kit.OfferDatabases(provider.Client, "new").OK()
	far.AwaitCode(kit.DatabasesV1, http.StatusNotFound)
	far.Get(kit.DatabasesV2).Has(".items[*].spec.storage.gb", strings.TrimSpace(strings.Repeat("50 ", objects)))
	in.root.Check()
	in.alpha.Check()
}
