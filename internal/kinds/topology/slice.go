package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/virtual"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	// providerAnnotation pins the id of the export's workspace.
	providerAnnotation = "internal.apis.kcp.io/export-cluster"
	// skipAnnotation on an export keeps the server from making a slice for it.
	skipAnnotation = "apiexports.apis.kcp.io/skip-endpointslice"

	exportValid    = "APIExportValid"
	partitionValid = "PartitionValid"
)

func providerOf(s *slice) logicalcluster.ID {
	return logicalcluster.ID(s.Annotations[providerAnnotation])
}

// slicesOf covers the index keys of an export's slices.
func slicesOf(id logicalcluster.ID, export string) kv.Prefix {
	return kv.Indexes.In("slice", string(id), export)
}

func indexKey(id logicalcluster.ID, s *slice) kv.Key {
	return slicesOf(providerOf(s), s.Spec.Export.Name).Key(string(id), s.Name)
}

func (c *Controller) installSlices() {
	c.publishing = c.deps.Jobs.Register("slices", c.publish)
	c.refreshing = c.deps.Jobs.Register("refresh-slices", c.refresh)
	kinds.SetStorageHooks(c.deps.Registry, c.slices, object.Hooks[slice]{OnWrite: c.onSliceWrite, OnDelete: c.onSliceDelete})
	kinds.SetAdmissionHooks(c.deps.Registry, c.slices, admissionchain.Hooks[slice]{
		Mutate: c.pinProvider, Validate: c.admitSlice, Replaced: []string{providerAnnotation},
	})
}

// ObserveExport has an export's slices follow it.
func (c *Controller) ObserveExport(tx *kv.Tx, change object.Change) error {
	if change.New == nil {
		c.publishing.Add(tx, string(change.Cluster), change.Name)
	} else {
		c.publishing.AddAndRun(tx, string(change.Cluster), change.Name)
	}
	return nil
}

func (c *Controller) pinProvider(r *admissionchain.Request[slice]) error {
	if r.Old != nil {
		object.KeepAnnotations(r.Old, r.New, providerAnnotation)
		return nil
	}
	delete(r.New.Annotations, providerAnnotation)
	found, err := c.deps.Clusters.Find(r.Reader, r.Cluster, r.New.Spec.Export.Path)
	if found != nil {
		object.Annotate(r.New, providerAnnotation, string(found.ID))
	}
	return err
}

func (c *Controller) admitSlice(r *admissionchain.Request[slice]) error {
	if r.Old != nil || r.New == nil {
		return nil
	}
	admitted, err := c.exports.AdmitReference(r.Reader, r.Attributes, r.New.Spec.Export)
	if err == nil && admitted != providerOf(r.New) {
		return apiexport.MovedError(c.slices.Resource.GroupResource(), r.New.Name)
	}
	return err
}

// onSliceWrite fills in the status inside the write's own transaction.
func (c *Controller) onSliceWrite(tx *kv.Tx, id logicalcluster.ID, old, next *slice) error {
	status, name := &next.Status, next.Spec.Export.Name
	if old == nil {
		if err := c.deps.Copies.Keep(&tx.Reader, directory.ReplicationSet(providerOf(next)),
			apiexport.ExportSet(providerOf(next), name)); err != nil {
			return err
		}
		tx.Put(indexKey(id, next), nil)
		if !c.deps.Peers.Alone() {
			c.refreshing.Add(tx, string(providerOf(next)), name) // no precondition covers the reports and the Shards
		}
	}
	export, err := c.exports.Export(&tx.Reader, providerOf(next), name)
	if err != nil {
		return err
	}
	if export == nil {
		status.Conditions.MarkFalse(exportValid, "APIExportNotFound", conditions.SeverityError,
			fmt.Sprintf("the APIExport %q does not exist", name))
	} else {
		status.Conditions.MarkTrue(exportValid)
	}
	return c.listEndpoints(&tx.Reader, id, providerOf(next), export, next.Spec.Partition, status, virtual.URL("", providerOf(next), name))
}

// ListEndpoints fills in the status of another kind of slice, whose export is in its own workspace and may be nil.
// Each URL is a shard's, followed by the path.
func (c *Controller) ListEndpoints(
	r *kv.Reader, id logicalcluster.ID, export *apis.APIExport, partition string, status *sliceStatus, path string,
) error {
	return c.listEndpoints(r, id, id, export, partition, status, path)
}

func (c *Controller) listEndpoints(
	r *kv.Reader, id, provider logicalcluster.ID, export *apis.APIExport, partition string, status *sliceStatus, path string,
) error {
	status.Endpoints, status.ShardSelector = nil, ""
	shards, err := c.shardsOf(r, id, partition, status)
	if err != nil || export == nil || shards == nil {
		return err
	}
	status.ShardSelector = shards.String()
	all, errShards := c.shards.All(r)
	consumed, errConsumed := c.consumedOn(r, provider, export)
	for _, shard := range all {
		endpoint := apisv1alpha1.APIExportEndpoint{URL: shard.Spec.VirtualWorkspaceURL + path}
		if consumed[shard.Name] && shards.Matches(labels.Set(shard.Labels)) && !slices.Contains(status.Endpoints, endpoint) {
			status.Endpoints = append(status.Endpoints, endpoint)
		}
	}
	return errors.Join(errShards, errConsumed)
}

// shardsOf reports on the slice's partition, and returns its selector, or nil if it has none that can be used.
func (c *Controller) shardsOf(r *kv.Reader, id logicalcluster.ID, name string, status *sliceStatus) (labels.Selector, error) {
	selector, problem := labels.Everything(), ""
	if name != "" {
		switch partition, err := c.partitions.Get(r, id, "", name); {
		case err != nil:
			return nil, err
		case partition == nil:
			selector, problem = nil, fmt.Sprintf("the Partition %q does not exist", name)
		default:
			if selector, err = shardSelector(partition.Spec.Selector); err != nil {
				selector, problem = nil, fmt.Sprintf("the Partition %q is invalid: %v", name, err)
			}
		}
	}
	if problem == "" {
		status.Conditions.MarkTrue(partitionValid)
	} else {
		status.Conditions.MarkFalse(partitionValid, "PartitionInvalidReference", conditions.SeverityError, problem)
	}
	return selector, nil
}

func (c *Controller) onSliceDelete(tx *kv.Tx, id logicalcluster.ID, old *slice) error {
	tx.Delete(indexKey(id, old))
	wanted, err := c.standardSlice(&tx.Reader, id, old.Name)
	if wanted != nil {
		c.publishing.Add(tx, string(id), old.Name)
	}
	return err
}

// standardSlice returns the one that stands beside an export, or nil if there should be none.
func (c *Controller) standardSlice(r *kv.Reader, id logicalcluster.ID, name string) (*slice, error) {
	if !c.deps.Placement.Owns(id) {
		return nil, nil
	}
	export, err := c.exports.Export(r, id, name)
	if err != nil || export == nil || object.Terminating(export) || metav1.HasAnnotation(export.ObjectMeta, skipAnnotation) {
		return nil, err
	}
	if open, err := c.accepts(r, id); err != nil || !open {
		return nil, err
	}
	return &slice{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{providerAnnotation: string(id)},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: apis.SchemeGroupVersion.String(), Kind: "APIExport", Name: name, UID: export.UID, Controller: new(true)},
			},
		},
		Spec: apisv1alpha1.APIExportEndpointSliceSpec{
			Export: apis.ExportReference{Path: cmp.Or(export.Annotations[core.PathAnnotation], string(id)), Name: name},
		},
	}, nil
}

// publish brings all slices of an export up to date.
func (c *Controller) publish(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	err := job.Update(func(tx *kv.Tx) error {
		if err := c.renewMarker(tx, id, name); err != nil {
			return err
		}
		wanted, err := c.standardSlice(&tx.Reader, id, name)
		if err != nil || wanted == nil {
			return err
		}
		return c.slices.Ensure(tx, id, wanted)
	})
	if err != nil {
		return err
	}
	// The slices here need not wait for an owner that is down.
	return errors.Join(c.refresh(job), c.tellOwner(job, id, name))
}

func (c *Controller) refresh(job *jobs.Job) error {
	if err := c.deps.RefreshOthers(job, logicalcluster.ID(job.Args[0])); err != nil {
		return err
	}
	index := slicesOf(logicalcluster.ID(job.Args[0]), job.Args[1])
	return job.Walk(index, func(entry *kv.Entry) error {
		where := index.Split(entry.Key)
		return job.Update(func(tx *kv.Tx) error { return c.slices.Refresh(tx, logicalcluster.ID(where[0]), "", where[1]) })
	})
}
