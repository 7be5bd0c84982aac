package topology

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	setKind = "PartitionSet"
	// maxSelectorTerms bounds the labels of a PartitionSet's selector, and its expressions.
	maxSelectorTerms = 10
)

func (c *Controller) installPartitions() {
	c.repartitioning = c.deps.Jobs.Register("partition", c.followPartitions)
	c.dividing = c.deps.Jobs.Register("partitionset", c.divide)
	kinds.SetAdmissionHooks(c.deps.Registry, c.sets, admissionchain.Hooks[topology.PartitionSet]{Validate: admitSet})
	kinds.SetAdmissionHooks(c.deps.Registry, c.partitions,
		admissionchain.Hooks[topology.Partition]{Validate: func(r *admissionchain.Request[topology.Partition]) error {
			if r.New == nil {
				return nil
			}
			return admissionchain.Invalid(r, admissionchain.CheckSelector(r.New.Spec.Selector, field.NewPath("spec", "selector")))
		}})
	kinds.SetStorageHooks(c.deps.Registry, c.sets, object.Hooks[topology.PartitionSet]{OnWrite: func(
		tx *kv.Tx, id logicalcluster.ID, old, next *topology.PartitionSet,
	) error {
		if old == nil || !equality.Semantic.DeepEqual(old.Spec, next.Spec) {
			c.dividing.AddAndRun(tx, string(id), next.Name)
		}
		return nil
	}})
	kinds.SetStorageHooks(c.deps.Registry, c.partitions, object.Hooks[topology.Partition]{
		OnWrite: func(tx *kv.Tx, id logicalcluster.ID, old, next *topology.Partition) error {
			if old != nil && equality.Semantic.DeepEqual(old.Spec, next.Spec) {
				return nil
			}
			c.repartitioning.AddAndRun(tx, string(id))
			c.wakeOwner(tx, id, old)
			return nil
		},
		OnDelete: func(tx *kv.Tx, id logicalcluster.ID, old *topology.Partition) error {
			c.repartitioning.Add(tx, string(id))
			c.wakeOwner(tx, id, old)
			return nil
		},
	})
}

// wakeOwner has a set put right a partition that has been changed or deleted.
func (c *Controller) wakeOwner(tx *kv.Tx, id logicalcluster.ID, partition *topology.Partition) {
	if partition == nil {
		return
	}
	if owner := metav1.GetControllerOf(partition); owner != nil && owner.Kind == setKind {
		c.dividing.Add(tx, string(id), owner.Name)
	}
}

func admitSet(r *admissionchain.Request[topology.PartitionSet]) error {
	if r.New == nil {
		return nil
	}
	selector, at := r.New.Spec.ShardSelector, field.NewPath("spec", "shardSelector")
	errs := admissionchain.CheckSelector(selector, at)
	if selector != nil && len(selector.MatchLabels) > maxSelectorTerms {
		errs = append(errs, field.TooMany(at.Child("matchLabels"), len(selector.MatchLabels), maxSelectorTerms))
	}
	if selector != nil && len(selector.MatchExpressions) > maxSelectorTerms {
		errs = append(errs, field.TooMany(at.Child("matchExpressions"), len(selector.MatchExpressions), maxSelectorTerms))
	}
	for i, key := range r.New.Spec.Dimensions {
		errs = append(errs, metavalidation.ValidateLabelName(key, field.NewPath("spec", "dimensions").Index(i))...)
	}
	return admissionchain.Invalid(r, errs)
}

// shardSelector takes no selector to mean every shard.
func shardSelector(selector *metav1.LabelSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	return metav1.LabelSelectorAsSelector(selector)
}

// followPartitions has a workspace's slices look at their partitions again.
func (c *Controller) followPartitions(job *jobs.Job) error {
	if err := c.deps.RefreshOthers(job, logicalcluster.ID(job.Args[0])); err != nil {
		return err
	}
	id := logicalcluster.ID(job.Args[0])
	return job.Walk(c.slices.Resource.In(id, ""), func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error { return c.slices.Refresh(tx, id, "", object.RefOf(entry.Key).Name) })
	})
}

// partitionsFor returns, by name, one partition for each combination of the set's dimensions that some chosen shard has.
func partitionsFor(set *topology.PartitionSet, shards []*core.Shard) (map[string]*topology.Partition, error) {
	chosen, err := shardSelector(set.Spec.ShardSelector)
	if err != nil {
		return nil, err
	}
	wanted := map[string]*topology.Partition{}
	for _, shard := range shards {
		values, name := labels.Set{}, set.Name
		for _, key := range set.Spec.Dimensions {
			if value, has := shard.Labels[key]; has {
				values[key], name = value, name+"-"+value
			} else {
				values = nil
				break
			}
		}
		if len(values) == 0 || !chosen.Matches(labels.Set(shard.Labels)) {
			continue
		}
		selector := cmp.Or(set.Spec.ShardSelector, &metav1.LabelSelector{}).DeepCopy()
		selector.MatchLabels = labels.Merge(selector.MatchLabels, values)
		name = partitionName(name, string(set.UID)+values.String())
		wanted[name] = &topology.Partition{
			ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{
				APIVersion: topology.SchemeGroupVersion.String(), Kind: setKind, Name: set.Name, UID: set.UID, Controller: new(true),
			}}},
			Spec: topology.PartitionSpec{Selector: selector},
		}
	}
	return wanted, nil
}

// partitionName makes a valid name of any label values. Its suffix keeps apart those that then look alike.
func partitionName(readable, unique string) string {
	const maxReadable, suffix = 200, 5
	readable = strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(readable))
	return readable[:min(len(readable), maxReadable)] + "-" + kv.Hash(unique)[:suffix]
}

// divide gives a set exactly the partitions that it should have. The garbage collector takes those of a deleted one.
func (c *Controller) divide(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	set, err := c.sets.Get(job.Reader, id, "", name)
	if err != nil || set == nil || object.Terminating(set) {
		return err
	}
	shards, errShards := c.shards.All(job.Reader)
	present, errPresent := c.partitions.List(job.Reader, id, "")
	if err := errors.Join(errShards, errPresent); err != nil {
		return err
	}
	wanted, err := partitionsFor(set, shards)
	if err != nil {
		return fmt.Errorf("the selector of the PartitionSet %s, which was admitted: %w", name, err)
	}
	for _, partition := range present {
		if !metav1.IsControlledBy(partition, set) {
			continue
		}
		err := job.Update(func(tx *kv.Tx) error {
			if wanted[partition.Name] == nil {
				return c.partitions.Remove(tx, id, "", partition.Name)
			}
			return c.partitions.Edit(tx, id, "", partition.Name, func(p *topology.Partition) error {
				p.Spec = wanted[partition.Name].Spec
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	for _, partition := range wanted {
		// A workspace or binding that is being deleted takes nothing new, and will not keep the set either.
		if err := job.Update(func(tx *kv.Tx) error { return c.partitions.Ensure(tx, id, partition) }); err != nil &&
			!apierrors.IsForbidden(err) {
			return err
		}
	}
	return job.Update(func(tx *kv.Tx) error {
		return c.sets.Edit(tx, id, "", name, func(set *topology.PartitionSet) error {
			set.Status.Count = int32(len(wanted)) //nolint:gosec // There is at most one for each shard.
			set.Status.Conditions.MarkTrue("PartitionSetValid")
			set.Status.Conditions.MarkTrue("PartitionsReady")
			return nil
		})
	})
}
