package catalog

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Conflict is one name that another resource of the same group already has.
type Conflict struct {
	// Field is Plural, Singular, ShortNames, Kind or ListKind.
	Field string
	Name  string
	With  *Entry
}

// Holder names what has the name, as in `APIBinding "widgets"`.
func (c Conflict) Holder() string {
	switch owner := c.With.Owner; {
	case owner.CRD:
		return fmt.Sprintf("CustomResourceDefinition %q", customresource.DefinitionName(c.With.Group, c.With.Names.Plural))
	case owner.Binding != "":
		return fmt.Sprintf("APIBinding %q", owner.Binding)
	}
	return fmt.Sprintf("the built-in resource %q", c.With.GroupResource())
}

// Conflicts lists the names that owner cannot have, among entries that List returned.
func Conflicts(entries []*Entry, owner directory.Owner, group string, names descriptor.Names) []Conflict {
	var conflicts []Conflict
	for _, other := range entries {
		if other.Group != group || (other.Owner == owner && other.Names.Plural == names.Plural) {
			continue
		}
		resources := append([]string{other.Names.Plural, other.Names.Singular}, other.Names.ShortNames...)
		kinds := []string{other.Names.Kind, other.Names.ListKind}
		check := func(field string, taken []string, wanted ...string) {
			for _, name := range wanted {
				if slices.Contains(taken, name) {
					conflicts = append(conflicts, Conflict{field, name, other})
				}
			}
		}
		check("Plural", resources, names.Plural)
		check("Singular", resources, names.Singular)
		check("ShortNames", resources, names.ShortNames...)
		check("Kind", kinds, names.Kind)
		check("ListKind", kinds, names.ListKind)
	}
	return conflicts
}

// Claim gives resources to owner, which has found no Conflicts in this transaction.
func (c *Catalog) Claim(tx *kv.Tx, id logicalcluster.ID, owner directory.Owner, resources ...schema.GroupResource) error {
	return c.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error { return directory.SetOwner(lc, owner, resources...) })
}

// Release frees resources whose owner is going.
func (c *Catalog) Release(tx *kv.Tx, id logicalcluster.ID, resources ...schema.GroupResource) error {
	info, err := c.clusters.Get(&tx.Reader, id)
	if err != nil || info == nil || info.Phase == core.PhaseDeleting || len(resources) == 0 {
		return err // nothing can take the names any more
	}
	if err := c.Claim(tx, id, directory.Owner{}, resources...); err != nil {
		return err
	}
	return c.wakeWaiting(tx, id)
}

// Renamed reports that a resource's other names have changed. Whoever is
// checking for conflicts at this moment starts over, and so do those who wait.
func (c *Catalog) Renamed(tx *kv.Tx, id logicalcluster.ID) error {
	if err := c.clusters.Store.Objects().Touch(tx, c.clusters.Store.Resource.Ref(id, "", core.LogicalClusterName)); err != nil {
		return err
	}
	return c.wakeWaiting(tx, id)
}

// waitingFor covers the CRDs and bindings of a workspace that have been refused a name.
func waitingFor(id logicalcluster.ID) kv.Prefix { return kv.Indexes.In("conflict", string(id)) }

// KeysOf returns the keys that the catalog keeps for a workspace.
func KeysOf(id logicalcluster.ID) []kv.Range { return []kv.Range{waitingFor(id)} }

// OwnerKind is the kind of an object that can wait for a name. Its value is stored.
type OwnerKind string

// The two kinds that add resources.
const (
	CRD     OwnerKind = "crd"
	Binding OwnerKind = "binding"
)

// SetWaiting records whether the named CRD or binding has a conflict, given whether it had one.
func (c *Catalog) SetWaiting(tx *kv.Tx, id logicalcluster.ID, kind OwnerKind, name string, was, is bool) {
	key := waitingFor(id).Key(string(kind), name)
	switch {
	case is && !was:
		tx.Put(key, nil)
	case was && !is:
		tx.Delete(key)
	}
}

func (c *Catalog) wakeWaiting(tx *kv.Tx, id logicalcluster.ID) error {
	none, err := tx.Empty(waitingFor(id))
	if err == nil && !none {
		c.reconsider.Add(tx, string(id))
	}
	return err
}

func (c *Catalog) reconsiderWaiting(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	for entry, err := range job.Scan(waitingFor(id)) {
		if err != nil {
			return err
		}
		segments, source := waitingFor(id).Split(entry.Key), c.bindings
		if OwnerKind(segments[0]) == CRD {
			source = c.crds
		}
		if err := job.Update(func(tx *kv.Tx) error { return source.Reconsider(tx, id, segments[1]) }); err != nil {
			return err
		}
	}
	return nil
}
