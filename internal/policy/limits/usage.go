package limits

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// usage has an amount for each Kind that is stored.
type usage [Watches]int64

func (u *usage) add(other usage, sign int64) {
	for kind := range u {
		u[kind] += sign * other[kind]
	}
}

var (
	crds = object.BuiltIn("apiextensions.k8s.io", "customresourcedefinitions")
	// readWhole are, with two whole groups, the resources of which a request may need all of a workspace's objects at once.
	readWhole = []object.Resource{
		object.BuiltIn("", "resourcequotas"), object.BuiltIn("apis.kcp.io", "apiexports"), object.BuiltIn("apis.kcp.io", "apibindings"),
	}
	// ownerIndex can be several times the size of the objects that it is for.
	ownerIndex = kv.Indexes.In("owner")
)

// weigh returns what one object uses.
func weigh(resource object.Resource, size int) usage {
	one := usage{Objects: 1, Bytes: int64(size)}
	switch {
	case resource == directory.Resource:
		one[Objects] = 0
	case resource == crds:
		one[CRDs] = 1
	case resource.Group == tenancy.SchemeGroupVersion.Group && resource.Name == "workspaces" && resource.IsBound():
		one[Children] = 1
	case resource.IsBuiltIn() && (resource.Group == rbacv1.GroupName ||
		resource.Group == admissionv1.GroupName || slices.Contains(readWhole, resource)):
		one[PolicyBytes] = int64(size)
	}
	return one
}

// counted are the keys that a workspace answers for: its objects, their owner index, its exports' copies of their schemas,
// and what is kept of its tenant's deleted workspaces.
var counted = []kv.Range{kv.Objects, ownerIndex, kv.Schemas, kv.Deleted}

// placeOf takes a counted key. The resource is zero for all but objects.
func placeOf(key kv.Key) (object.Resource, logicalcluster.ID) {
	switch {
	case ownerIndex.Contains(key):
		return object.Resource{}, logicalcluster.ID(ownerIndex.Split(key)[0])
	case kv.Deleted.Contains(key):
		return object.Resource{}, logicalcluster.ID(kv.Deleted.Split(key)[0])
	case kv.Schemas.Contains(key):
		return object.Resource{}, logicalcluster.ID(kv.Schemas.Split(key)[1])
	}
	resource, id, _ := object.PlaceOf(key)
	return resource, id
}

func weighEntry(resource object.Resource, entry *kv.Entry) usage {
	switch {
	case entry == nil:
		return usage{}
	case resource == object.Resource{}:
		return usage{Bytes: int64(len(entry.Key) + len(entry.Value))}
	}
	return weigh(resource, len(entry.Key)+len(entry.Value))
}
