package rbac

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// AggregateTo starts the labels that make a ClusterRole a part of view, edit or admin.
const AggregateTo = "rbac.authorization.k8s.io/aggregate-to-"

// Supplied is a part of a ClusterRole that a workspace has through a binding, and does not store.
type Supplied struct {
	// Name is that of the ClusterRole.
	Name string
	// Labels are nil unless it is aggregated into others.
	Labels labels.Set
	Rules  []rbacv1.PolicyRule
}

// Supplier returns the parts that a workspace has now. They are shared: do not modify them.
type Supplier func(r *kv.Reader, id logicalcluster.ID) ([]*Supplied, error)

// StoredIn is In without what bindings supply, which no other shard can read.
func (p *Policy) StoredIn(r *kv.Reader, id logicalcluster.ID) *Workspace {
	w := p.In(r, id)
	w.hasSupplied = true
	return w
}

func (w *Workspace) suppliedRoles() (_ []*Supplied, err error) {
	if !w.hasSupplied {
		w.supplied, err = w.policy.supply(w.reader, w.local.id)
		w.hasSupplied = err == nil
	}
	return w.supplied, err
}

// findSupplied returns nil if no binding supplies a ClusterRole of that name.
func (w *Workspace) findSupplied(name string) (found *role, _ error) {
	parts, err := w.suppliedRoles()
	for _, part := range parts {
		if part.Name == name {
			if found == nil {
				found = &role{}
			}
			found.rules = append(found.rules, part.Rules...)
		}
	}
	return found, err
}
