package core

import (
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// NamespaceDefault is an object that every namespace has, such as the ServiceAccount default.
type NamespaceDefault struct {
	Resource object.Resource

	kinds     *Kinds
	name      string
	ensure    Ensure
	restoring jobs.Kind
}

// Ensure creates an object in a namespace unless it is there.
type Ensure func(tx *kv.Tx, cluster logicalcluster.ID, namespace string) error

// NewDefault returns the default of that name. A resource can have only one. Its two observers belong in the write pipeline.
func (k *Kinds) NewDefault(resource object.Resource, name string, ensure Ensure) *NamespaceDefault {
	d := &NamespaceDefault{Resource: resource, kinds: k, name: name, ensure: ensure}
	d.restoring = k.deps.Jobs.Register("restore-"+resource.Name, d.restore)
	return d
}

// AddToNamespace observes Namespaces, and creates the object in the transaction of each new one.
func (d *NamespaceDefault) AddToNamespace(tx *kv.Tx, change object.Change) error {
	if change.Old != nil {
		return nil
	}
	return d.ensure(tx, change.Cluster, change.Name)
}

// RestoreIfDeleted observes the object's resource, and has a job bring the object back.
func (d *NamespaceDefault) RestoreIfDeleted(tx *kv.Tx, change object.Change) error {
	if change.New != nil || change.Name != d.name {
		return nil
	}
	open, err := d.kinds.Accepts(&tx.Reader, change.Cluster, change.Namespace)
	if open {
		d.restoring.Add(tx, string(change.Cluster), change.Namespace)
	}
	return err
}

func (d *NamespaceDefault) restore(job *jobs.Job) error {
	cluster, namespace := logicalcluster.ID(job.Args[0]), job.Args[1]
	return job.Update(func(tx *kv.Tx) error {
		if open, err := d.kinds.Accepts(&tx.Reader, cluster, namespace); err != nil || !open {
			return err
		}
		return d.ensure(tx, cluster, namespace)
	})
}
