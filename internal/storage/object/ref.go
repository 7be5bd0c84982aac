package object

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Resource says where one sort of object lies. Resources of one name but of
// different origin never share objects.
type Resource struct {
	Group, Name string
	origin      string
}

const (
	builtInOrigin = "-"
	localOrigin   = "crd"
	// identityLength keeps 128 bits of an identity hash: each byte of a key stays in etcd's memory.
	identityLength = 32
	// coreSegment stands for the empty group. No API may use it as its own.
	coreSegment = "core"
)

// BuiltIn is a resource that every workspace has.
func BuiltIn(group, name string) Resource { return Resource{group, name, builtInOrigin} }

// Local is a resource that a workspace's own CRD defines.
func Local(group, name string) Resource { return Resource{group, name, localOrigin} }

// Bound is a resource of the exports that have the identity hash.
func Bound(group, name, identity string) Resource {
	return Resource{group, name, identity[:min(len(identity), identityLength)]}
}

// IsBuiltIn reports whether every workspace has the resource.
func (r Resource) IsBuiltIn() bool { return r.origin == builtInOrigin }

// IsBound reports whether the resource comes from an export.
func (r Resource) IsBound() bool { return len(r.origin) == identityLength }

// GroupResource returns the name that clients use.
func (r Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Name}
}

func (r Resource) String() string { return r.GroupResource().String() }

// anyOrigin covers every resource of this name.
func (r Resource) anyOrigin() kv.Prefix {
	return kv.Objects.In(cmp.Or(r.Group, coreSegment), r.Name)
}

// All covers the resource's objects in every cluster.
func (r Resource) All() kv.Prefix {
	return kv.Objects.In(cmp.Or(r.Group, coreSegment), r.Name, r.origin)
}

// In covers the resource's objects in one cluster, and in one namespace unless that is empty.
func (r Resource) In(cluster logicalcluster.ID, namespace string) kv.Prefix {
	if namespace == "" {
		return kv.Objects.In(cmp.Or(r.Group, coreSegment), r.Name, r.origin, string(cluster))
	}
	return kv.Objects.In(cmp.Or(r.Group, coreSegment), r.Name, r.origin, string(cluster), namespace)
}

// Ref names one object. The namespace is empty for a cluster-scoped one.
func (r Resource) Ref(cluster logicalcluster.ID, namespace, name string) Ref {
	return Ref{Resource: r, Cluster: cluster, Namespace: namespace, Name: name}
}

// Ref names one object.
type Ref struct {
	Resource  Resource
	Cluster   logicalcluster.ID
	Namespace string
	Name      string
}

// Key returns where the object lies.
func (r Ref) Key() kv.Key {
	of := r.Resource
	if r.Namespace == "" {
		return kv.Objects.Key(cmp.Or(of.Group, coreSegment), of.Name, of.origin, string(r.Cluster), r.Name)
	}
	return kv.Objects.Key(cmp.Or(of.Group, coreSegment), of.Name, of.origin, string(r.Cluster), r.Namespace, r.Name)
}

// String names the object to someone who is in its workspace.
func (r Ref) String() string {
	if r.Namespace == "" {
		return r.Resource.String() + " " + r.Name
	}
	return r.Resource.String() + " " + r.Namespace + "/" + r.Name
}

// PlaceOf returns the resource and the cluster of a range of objects, or false if it spans several.
func PlaceOf(within kv.Range) (Resource, logicalcluster.ID, bool) {
	s, ok := kv.ObjectSegments(within)
	if s[0] == coreSegment {
		s[0] = ""
	}
	return Resource{s[0], s[1], s[2]}, logicalcluster.ID(s[3]), ok
}

// RefOf is the inverse of Ref.Key.
func RefOf(key kv.Key) Ref {
	s := kv.Objects.Split(key)
	ref := Ref{Resource: Resource{s[0], s[1], s[2]}, Cluster: logicalcluster.ID(s[3]), Name: s[len(s)-1]}
	if ref.Resource.Group == coreSegment {
		ref.Resource.Group = ""
	}
	if len(s) > 5 {
		ref.Namespace = s[4]
	}
	return ref
}
