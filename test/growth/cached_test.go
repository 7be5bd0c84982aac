package growth

import (
	"bytes"
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/backup"
)

func TestCachedObjectsAreCopiedOnceToAnotherShard(t *testing.T) {
	t.Parallel()
	in := install(t)
	provider := in.top().child("provider", "alpha")
	kit.ExportSizes(provider.Client)
	first, second := in.top().child("first", "root"), in.top().child("second", "root")
	for _, tenant := range []space{first, second} {
		tenant.Post(kit.Bindings, kit.Binding("sizes", provider.path, "sizes")).Has(phase, "Bound")
		tenant.Get(kit.Sizes).Has(kit.Names, "large small")
	}
	wantCopies := func(names string) {
		t.Helper()
		kit.Eventually(t, func() error {
			dump, err := backup.Read(bytes.NewReader(in.root.Master.Get(backup.Path).OK().Body))
			kit.Must(t, err)
			var copied []string
			for entry, err := range dump.Entries {
				if kit.Must(t, err); strings.Contains(string(entry.Key), "o/example.io/sizes/") {
					copied = append(copied, path.Base(string(entry.Key)))
				}
			}
			if strings.Join(copied, " ") != names {
				return fmt.Errorf("the consumers' shard has the Sizes %v", copied)
			}
			return nil
		})
	}
	wantCopies("large small")

	address := in.root.URL + "/services/replication/" + provider.id + "/sizes"
	provider.Await("/apis/cache.kcp.io/v1alpha1/clustercachedresourceendpointslices/sizes", urls, address)
	grant(provider.Client, "controller", mayAll)
	view := bearing(in.Client, "controller").At("/services/replication/" + provider.id + "/sizes/clusters/" + first.id)
	view.Get(kit.Sizes+"/small").Has(kit.Annotation("kcp.io/cluster"), first.id)

	// Changes that reach the shard together get a revision each, so that a watch can resume between them.
	watch := first.Watch(kit.Sizes + "?watch=1&resourceVersion=" + first.Get(kit.Sizes).Field(revision))
	in.root.Signal(syscall.SIGSTOP)
	direct := in.alpha.Master.In(provider.id)
	direct.Patch(kit.Sizes+"/large", "{metadata: {labels: {draft: again}}}").OK()
	direct.Patch(kit.Sizes+"/draft", "{metadata: {labels: {draft: null}}}").OK()
	direct.Patch(kit.Sizes+"/small", "{spec: {cpus: 1}}").OK()
	in.root.Signal(syscall.SIGCONT)
	resumed := second.Watch(kit.Sizes + "?watch=1&resourceVersion=" + watch.Want("DELETED", "large").Field(revision))
	resumed.Want("ADDED", "draft")
	resumed.Want("MODIFIED", "small").Has(".spec.cpus", "1")
	wantCopies("draft small")

	in.alpha.Kill()
	second.Get(kit.Sizes).Has(kit.Names, "draft small")
	view.Get(kit.Sizes).Has(kit.Names, "draft small")
	in.alpha.Restart()
	provider.Await(kit.Sizes, kit.Names, "draft large small")
	provider.Delete("/apis/cache.kcp.io/v1alpha1/clustercachedresources/sizes").OK()
	first.Await(kit.Sizes, kit.Names, "")
	wantCopies("")
	in.root.Check()
	in.alpha.Check()
}
