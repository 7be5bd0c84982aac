package gc

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Collector is the garbage collector of all workspaces. It keeps nothing in
// memory: the graph is the owner index, and each step that is still to be taken is a job.
//
// A new reference has its owner as a precondition, and an owner's deletion has the precondition
// that nothing refers to it. So one of two such transactions always sees the other.
type Collector struct {
	objects  *object.Store
	catalog  *catalog.Catalog
	clusters *directory.Directory
	spared   func(object.Ref) bool
	events   *object.TypedStore[corev1.Event]

	// visiting examines the dependents of one owner, or all of a workspace.
	visiting jobs.Kind
	// settling examines one object, or lets it go once its dependents allow.
	settling jobs.Kind
}

// ownerGone is the last argument of a visit whose owner is known to have been deleted.
const ownerGone = "gone"

// NewCollector has objects deleted after their owners. It passes no admission,
// so spared names the objects that no one may delete. A LogicalCluster is always spared.
func NewCollector(clusters *directory.Directory, apis *catalog.Catalog, jobs *jobs.Queue, spared func(object.Ref) bool) *Collector {
	c := &Collector{objects: clusters.Store.Objects(), catalog: apis, clusters: clusters, spared: spared}
	c.events = object.NewTypedStore[corev1.Event](c.objects, object.BuiltIn("", "events"), object.ProtobufCodec{Version: "v1"})
	c.visiting = jobs.Register("gc-dependents", c.visitDependents)
	c.settling = jobs.Register("gc-object", c.settle).WithClusterAt(3)
	return c
}

// Observe sees every write, and adds the jobs that it calls for.
func (c *Collector) Observe(tx *kv.Tx, change object.Change) error {
	if hidden, _ := c.objects.DB.IsHidden(string(change.Cluster)); hidden {
		return nil // owners may be restored after their dependents
	}
	if change.New == nil {
		return c.onDelete(tx, change.Old)
	}
	if change.Old != nil && change.Resource == c.clusters.Store.Resource {
		if err := c.onClusterUpdate(tx, change.Old, change.New); err != nil {
			return err
		}
	}
	switch meta, err := change.New.Meta(); {
	case err != nil:
		return err
	case change.Old != nil && (finalizing(meta, metav1.FinalizerDeleteDependents) || finalizing(meta, metav1.FinalizerOrphanDependents)):
		return c.onFinalizing(tx, change.Old, change.New, meta)
	case len(meta.OwnerReferences) > 0 && !object.Terminating(meta):
		return c.onReferences(tx, change.Old, change.Ref, meta.OwnerReferences)
	}
	return nil
}

// Revisit examines all dependents in a workspace that tx brings to light.
func (c *Collector) Revisit(tx *kv.Tx, id logicalcluster.ID) error {
	none, err := tx.Empty(ownerIndex.In(string(id)))
	if err == nil && !none {
		c.visiting.Add(tx, string(id))
	}
	return err
}

func (c *Collector) onDelete(tx *kv.Tx, old *object.Stored) error {
	meta, err := old.Meta()
	if err != nil {
		return err
	}
	none, err := tx.Empty(dependentsOf(old.Cluster, meta.UID))
	if err == nil && !none {
		c.visiting.Add(tx, string(old.Cluster), hashOf(meta.UID), ownerGone)
	}
	return err
}

// onFinalizing sees each write of an object that waits for the collector.
func (c *Collector) onFinalizing(tx *kv.Tx, old, next *object.Stored, meta *metav1.ObjectMeta) error {
	before, err := old.Meta()
	if err != nil {
		return err
	}
	began := func(finalizer string) bool { return finalizing(meta, finalizer) && !finalizing(before, finalizer) }
	if !began(metav1.FinalizerDeleteDependents) && !began(metav1.FinalizerOrphanDependents) &&
		equality.Semantic.DeepEqual(before.OwnerReferences, meta.OwnerReferences) { // others may close a cycle
		return nil
	}
	none, err := tx.Empty(dependentsOf(next.Cluster, meta.UID))
	switch {
	case err != nil:
		return err
	case none && len(meta.Finalizers) == 1 && !c.objects.DeletesGracefully(next.Resource):
		return c.edit(tx, next, func(meta *metav1.ObjectMeta) { meta.Finalizers = nil })
	case !none && began(metav1.FinalizerDeleteDependents):
		c.visiting.Add(tx, string(next.Cluster), hashOf(meta.UID))
	}
	c.settling.Add(tx, kv.Objects.Split(next.Key())...)
	return nil
}

// onReferences checks the owners that an object has just been given.
func (c *Collector) onReferences(tx *kv.Tx, old *object.Stored, ref object.Ref, references []metav1.OwnerReference) error {
	known, err := ownerReferences(old)
	if err != nil {
		return err
	}
	for _, reference := range references {
		if slices.ContainsFunc(known, func(k metav1.OwnerReference) bool { return equality.Semantic.DeepEqual(k, reference) }) {
			continue
		}
		state, _, err := c.findOwner(&tx.Reader, ref, reference)
		if err != nil {
			return err
		}
		if !state.keeps() || state == unreachable {
			c.settling.Add(tx, kv.Objects.Split(ref.Key())...)
			return nil
		}
	}
	return nil
}

// onClusterUpdate looks again at a workspace that gains an API: owners of its kind can now be looked up.
func (c *Collector) onClusterUpdate(tx *kv.Tx, old, next *object.Stored) error {
	if none, err := tx.Empty(ownerIndex.In(string(next.Cluster))); err != nil || none {
		return err
	}
	before, err := c.describe(old)
	if err != nil {
		return err
	}
	after, err := c.describe(next)
	if err != nil {
		return err
	}
	for resource := range after.Owners {
		if _, had := before.Owners[resource]; !had {
			c.visiting.Add(tx, string(next.Cluster))
		}
	}
	return nil
}

func (c *Collector) describe(stored *object.Stored) (*directory.Info, error) {
	lc, err := c.clusters.Store.Open(stored)
	if err != nil {
		return nil, err
	}
	return directory.Describe(lc)
}

// edit writes an object back with other metadata.
func (c *Collector) edit(tx *kv.Tx, stored *object.Stored, change func(*metav1.ObjectMeta)) error {
	meta, err := stored.Meta()
	if err != nil {
		return err
	}
	meta = meta.DeepCopy()
	change(meta)
	next, err := stored.WithMeta(meta)
	if err == nil {
		_, err = c.objects.Write(tx, stored, next)
	}
	return err
}

// load returns an object with its metadata, or nil for both.
func (c *Collector) load(r *kv.Reader, ref object.Ref) (*object.Stored, *metav1.ObjectMeta, error) {
	stored, err := c.objects.Get(r, ref)
	if err != nil || stored == nil {
		return nil, nil, err
	}
	meta, err := stored.Meta()
	return stored, meta, err
}
