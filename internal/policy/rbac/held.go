package rbac

import "github.com/coppice-dev/coppice/internal/base/userinfo"

// Held is a ClusterRoleBinding that names a subject.
type Held struct {
	Binding, Role string
	// Shared is set for one of system:admin.
	Shared bool
	// Name is the user's, or else the group's, that it lists.
	Name  string
	Group bool
}

// HeldBy returns a subject's ClusterRoleBindings. It reads no role.
func (w *Workspace) HeldBy(subject userinfo.Subject) (held []Held, _ error) {
	for _, from := range []*layer{&w.local, &w.shared} {
		index, err := w.bindingsOf(from, "")
		if err != nil {
			return nil, err
		}
		for to, b := range index.matching(subject) {
			held = append(held, Held{Binding: b.name, Role: b.role.Name, Shared: from == &w.shared, Name: to.name, Group: to.group})
		}
	}
	return held, nil
}

// Binding returns the name of the grant's binding.
func (g Grant) Binding() string { return g.binding.name }

// IsShared reports whether that is one of system:admin.
func (g Grant) IsShared() bool { return g.shared }
