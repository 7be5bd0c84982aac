package workspace

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/admit"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

const unschedulableAnnotation = "experimental.core.kcp.io/unschedulable"

func (t *Tree) installShards() {
	t.shardView = object.View(t.shards, func(shard *core.Shard) (*core.Shard, error) { return shard, nil })
	t.shards.SetRules(object.Rules[core.Shard]{OnWrite: t.onShardWrite})
	admit.SetRules(t.env.Admission, t.shards, admit.Rules[core.Shard]{Validate: func(r *admit.Request[core.Shard]) error {
		if r.Cluster != logical.Root && r.New != nil {
			return r.Forbid("Shards live in the root workspace")
		}
		return nil
	}})
}

func (t *Tree) shardKey() store.Key { return t.shards.Key(logical.Root, "", t.options.ShardName) }

// Shard returns this server's Shard. Until that has been registered, it makes one up from the options.
func (t *Tree) Shard(r *store.Reader) (*core.Shard, error) {
	shard, err := t.shardView.Get(r, t.shardKey())
	if err == nil && shard == nil {
		shard = &core.Shard{ObjectMeta: metav1.ObjectMeta{Name: t.options.ShardName}, Spec: t.options.Shard}
	}
	return shard, err
}

func (t *Tree) registerShard(tx *store.Tx) error {
	shard, err := t.Shard(&tx.Reader)
	if err != nil {
		return err
	}
	shard = shard.DeepCopy()
	shard.Spec = t.options.Shard
	object.Label(shard, "name", shard.Name)
	return t.shards.Put(tx, logical.Root, shard)
}

const addressesOfTypes, addressesOfClusters = "types", "clusters"

func (t *Tree) onShardWrite(tx *store.Tx, _ logical.ID, old, next *core.Shard) error {
	next.Spec.ExternalURL = cmp.Or(next.Spec.ExternalURL, next.Spec.BaseURL)
	next.Spec.VirtualWorkspaceURL = cmp.Or(next.Spec.VirtualWorkspaceURL, next.Spec.BaseURL)
	if old == nil || next.Name != t.options.ShardName {
		return nil
	}
	if old.Spec.VirtualWorkspaceURL != next.Spec.VirtualWorkspaceURL {
		t.readdressing.AddAndRun(tx, addressesOfTypes)
	}
	if old.Spec.ExternalURL != next.Spec.ExternalURL {
		t.readdressing.AddAndRun(tx, addressesOfClusters)
	}
	return nil
}

// readdress rewrites the URLs that objects publish, after the shard has moved.
func (t *Tree) readdress(job *work.Job) error {
	resource, refresh := t.clusters.Table.Resource, t.clusters.Table.Refresh
	if job.Args[0] == addressesOfTypes {
		resource, refresh = t.types.Resource, t.types.Refresh
	}
	return job.Walk(resource.All(), func(entry *store.Entry) error {
		ref := object.RefOf(entry.Key)
		return job.Update(func(tx *store.Tx) error { return refresh(tx, ref.Cluster, "", ref.Name) })
	})
}

// unfit says why the shard cannot take a workspace, or nothing if it can.
func unfit(shard *core.Shard, location *tenancy.WorkspaceLocation) (string, error) {
	if _, closed := shard.Annotations[unschedulableAnnotation]; closed {
		return fmt.Sprintf("the shard %q is marked unschedulable", shard.Name), nil
	}
	if location == nil || location.Selector == nil {
		return "", nil
	}
	selector, err := metav1.LabelSelectorAsSelector(location.Selector)
	if err != nil || selector.Matches(labels.Set(shard.Labels)) {
		return "", err
	}
	return fmt.Sprintf("the shard %q does not match the selector %q", shard.Name, selector), nil
}
