package descriptor

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// ServerKeys reports whether a label, annotation or finalizer of a resource's objects is the server's own.
type ServerKeys func(resource schema.GroupResource, key string) bool

// Of returns the test for one resource. A nil ServerKeys has no keys.
func (k ServerKeys) Of(resource schema.GroupResource) func(key string) bool {
	return func(key string) bool { return k != nil && k(resource, key) }
}

// Unowned returns the filter of what no field manager may own: the fields that a URL resets, which may be nil, and the server's keys.
func Unowned(resets *fieldpath.Set, isServers func(key string) bool) fieldpath.Filter {
	return unowned{resets, isServers}
}

type unowned struct {
	resets    *fieldpath.Set
	isServers func(key string) bool
}

var keyedMetadata = []fieldpath.Path{
	fieldpath.MakePathOrDie("metadata", "labels"), fieldpath.MakePathOrDie("metadata", "annotations"),
	fieldpath.MakePathOrDie("metadata", "finalizers"),
}

func (u unowned) Filter(set *fieldpath.Set) *fieldpath.Set {
	if u.resets != nil {
		set = set.RecursiveDifference(u.resets)
	}
	for _, path := range keyedMetadata {
		keys := set.WithPrefix(path[0]).WithPrefix(path[1])
		var servers []fieldpath.Path
		keys.Members.Iterate(func(key fieldpath.PathElement) {
			if u.isServers(textOf(key)) {
				servers = append(servers, append(path.Copy(), key))
			}
		})
		if len(servers) == 0 {
			continue
		}
		// A map that has only the server's keys is the server's too.
		if len(servers) == keys.Size() {
			servers = append(servers, path)
		}
		set = set.Difference(fieldpath.NewSet(servers...))
	}
	return set
}

// textOf returns the key of a map's entry, or the value of a set's.
func textOf(element fieldpath.PathElement) string {
	switch {
	case element.FieldName != nil:
		return *element.FieldName
	case element.Value != nil && (*element.Value).IsString():
		return (*element.Value).AsString()
	}
	return ""
}
