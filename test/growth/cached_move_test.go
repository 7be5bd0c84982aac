package growth

import (
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestCachedObjectsAndMountsOutlastAMove(t *testing.T) {
	t.Parallel()
	in := install(t)
	provider, near, far := in.top().child("provider", "alpha"), in.top().child("near", "alpha"), in.top().child("far", "root")
	kit.ExportSizes(provider.Client)
	startEcho(t).mount(provider.Client, "edge")
	var (
		watches []*kit.Watch
		before  []string
	)
	for _, tenant := range []space{near, far} {
		tenant.Post(kit.Bindings, kit.Binding("sizes", provider.path, "sizes")).Has(phase, "Bound")
		url := kit.Sizes + "?watch=1&resourceVersion=" + tenant.Get(kit.Sizes).Field(revision)
		watches, before = append(watches, tenant.Watch(url)), append(before, url)
	}
	kit.NewCoppiceCommand(t, in.root.Kubeconfig).Run("", "move", ":"+provider.path, "--to-shard", "root")
	provider.Patch(kit.Sizes+"/small", "{spec: {cpus: 1}}").OK()
	for i, tenant := range []space{near, far} {
		tenant.Get(kit.Sizes).Has(kit.Names, "large small")
		tenant.Await(kit.Sizes+"/small", ".spec.cpus", "1")
		// The objects now lie under other keys, which must neither pass for a deletion nor leave the watch deaf.
		if event := watches[i].Next(); event != nil && event.Type != "ERROR" {
			t.Errorf("%s got %s of %s", tenant.path, event.Type, event)
		}
		tenant.Watch(before[i]).Want("ERROR", "").Has(".code", "410")
	}
	provider.In(provider.path+":edge").Get("/api").Has(".header.Authorization[*]", "Bearer of-the-mount")
}
