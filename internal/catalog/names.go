package catalog

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/api"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/custom"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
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
		return fmt.Sprintf("CustomResourceDefinition %q", custom.DefinitionName(c.With.Group, c.With.Names.Plural))
	case owner.Binding != "":
		return fmt.Sprintf("APIBinding %q", owner.Binding)
	}
	return fmt.Sprintf("the built-in resource %q", c.With.GroupResource())
}

// Conflicts lists the names that owner cannot have, among entries that List returned.
func Conflicts(entries []*Entry, owner cluster.Owner, group string, names api.Names) []Conflict {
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
func (c *Catalog) Claim(tx *store.Tx, id logical.ID, owner cluster.Owner, resources ...schema.GroupResource) error {
	return c.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error { return cluster.SetOwner(lc, owner, resources...) })
}

// Release frees resources whose owner is going.
func (c *Catalog) Release(tx *store.Tx, id logical.ID, resources ...schema.GroupResource) error {
	info, err := c.clusters.Get(&tx.Reader, id)
	if err != nil || info == nil || info.Phase == core.PhaseDeleting || len(resources) == 0 {
		return err // nothing can take the names any more
	}
	if err := c.Claim(tx, id, cluster.Owner{}, resources...); err != nil {
		return err
	}
	return c.wakeWaiting(tx, id)
}

// Renamed reports that a resource's other names have changed. Whoever is
// checking for conflicts at this moment starts over, and so do those who wait.
func (c *Catalog) Renamed(tx *store.Tx, id logical.ID) error {
	if err := c.clusters.Table.Store().Touch(tx, c.clusters.Table.Resource.Ref(id, "", core.LogicalClusterName)); err != nil {
		return err
	}
	return c.wakeWaiting(tx, id)
}

// waitingFor covers the CRDs and bindings of a workspace that have been refused a name.
func waitingFor(id logical.ID) store.Prefix { return store.Indexes.In("conflict", string(id)) }

const crdSegment, bindingSegment = "crd", "binding"

// SetWaiting records whether the named CRD or binding has a conflict, given whether it had one.
func (c *Catalog) SetWaiting(tx *store.Tx, id logical.ID, source Source, name string, was, is bool) {
	key := waitingFor(id).Key(bindingSegment, name)
	if source == c.CRDs {
		key = waitingFor(id).Key(crdSegment, name)
	}
	switch {
	case is && !was:
		tx.Put(key, nil)
	case was && !is:
		tx.Delete(key)
	}
}

func (c *Catalog) wakeWaiting(tx *store.Tx, id logical.ID) error {
	none, err := tx.Empty(waitingFor(id))
	if err == nil && !none {
		c.reconsider.Add(tx, string(id))
	}
	return err
}

func (c *Catalog) reconsiderWaiting(job *work.Job) error {
	id := logical.ID(job.Args[0])
	for entry, err := range job.Scan(waitingFor(id)) {
		if err != nil {
			return err
		}
		segments, source := waitingFor(id).Split(entry.Key), c.Bindings
		if segments[0] == crdSegment {
			source = c.CRDs
		}
		if err := job.Update(func(tx *store.Tx) error { return source.Reconsider(tx, id, segments[1]) }); err != nil {
			return err
		}
	}
	return nil
}
