package workspacetype

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
)

// Type is a type with the workspace that holds it. Both are shared: do not modify them.
type Type struct {
	*tenancy.WorkspaceType
	Home *directory.Info
}

// ID returns the name of the type that never comes to mean another.
func (t *Type) ID() ID { return ID{t.Home.ID, t.Name} }

// reference is the form in which limits name types.
func (t *Type) reference() tenancy.WorkspaceTypeReference {
	return tenancy.WorkspaceTypeReference{Name: t.Name, Path: string(t.Home.Path)}
}

func (t *Type) String() string { return describe(t.reference()) }

func describe(reference tenancy.WorkspaceTypeReference) string {
	return strings.TrimPrefix(reference.Path+":"+reference.Name, ":")
}

// ExportOf returns what one of the type's default bindings refers to.
func (t *Type) ExportOf(entry tenancy.APIExportReference) apis.ExportReference {
	return apis.ExportReference{Path: cmp.Or(entry.Path, string(t.Home.Path)), Name: entry.Export}
}

// MaintainsBindings reports whether a type, which may be nil, keeps looking after its default bindings.
func MaintainsBindings(found *tenancy.WorkspaceType) bool {
	return found != nil && found.Spec.DefaultAPIBindingLifecycle == tenancy.APIBindingLifecycleMaintain
}

// Lineage is a type and all that it extends, bases first.
type Lineage []*Type

// Own returns the type that extends all the others.
func (l Lineage) Own() *Type { return l[len(l)-1] }

// DefaultChild returns the type of a child that names none.
func (l Lineage) DefaultChild() tenancy.WorkspaceTypeReference {
	return *cmp.Or(l.Own().Spec.DefaultChildWorkspaceType, new(InRoot(Universal)))
}

// Pinned returns the value of an annotation that lists the types.
func (l Lineage) Pinned() string {
	ids := make([]string, len(l))
	for i, found := range l {
		ids[i] = found.ID().String()
	}
	return strings.Join(ids, ",")
}

// Controllers returns the initializers and the terminators of a new workspace.
func (l Lineage) Controllers() (initializers, terminators []core.Hook) {
	for _, found := range l {
		if found.Spec.Initializer {
			initializers = append(initializers, core.Hook(found.ID().String()))
		}
		if found.Spec.Terminator {
			terminators = append(terminators, core.Hook(found.ID().String()))
		}
	}
	if slices.ContainsFunc(l, func(found *Type) bool { return len(found.Spec.DefaultAPIBindings) > 0 }) {
		initializers = append(initializers, workspace.BindingsInitializer)
	}
	return initializers, terminators
}

// UnusableError says why types cannot be used. It tells the caller nothing that they may not know.
type UnusableError string

func (e UnusableError) Error() string { return string(e) }

func unusablef(format string, args ...any) error { return UnusableError(fmt.Sprintf(format, args...)) }
