package listing

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	cmdutil "k8s.io/kubectl/pkg/cmd/util"

	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

// inventory is what discovery says about categories and internal resources.
type inventory struct {
	internal sets.Set[schema.GroupResource]
	// categories have members, and names are all that a resource can be called.
	categories, names sets.Set[string]
}

// discover reads kubectl's cache, which is hours behind a changed annotation unless it is refreshed.
func discover(factory cmdutil.Factory, refresh bool) (*inventory, error) {
	client, err := factory.ToDiscoveryClient()
	if err != nil {
		return nil, err
	}
	if refresh {
		client.Invalidate()
	}
	_, lists, err := client.ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // like kubectl, go on with the groups that answered
		return nil, err
	}
	found := &inventory{sets.New[schema.GroupResource](), sets.New[string](), sets.New[string]()}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			found.categories.Insert(resource.Categories...)
			found.names.Insert(resource.Name, resource.SingularName).Insert(resource.ShortNames...)
			if _, internal := descriptor.DeclaredCategories(resource.Categories); internal {
				found.internal.Insert(version.WithResource(resource.Name).GroupResource())
			}
		}
	}
	return found, nil
}

// mayBeCategory reports a type that is not plainly a resource.
func (i *inventory) mayBeCategory(name string) bool {
	return !strings.Contains(name, ".") && (i.categories.Has(name) || !i.names.Has(name))
}

// expand rewrites types such as "all" and "secrets". It drops the categories
// that are empty, on which kubectl would fail, so it may return nothing.
func (i *inventory) expand(types []string, withInternal bool) []string {
	var expanded []string
	for _, name := range types {
		hidden := name + descriptor.InternalSuffix
		isCategory := name == "all" || name == "all"+descriptor.InternalSuffix ||
			name == descriptor.InternalCategory || i.categories.Has(hidden)
		if !isCategory || i.categories.Has(name) || i.names.Has(name) {
			expanded = append(expanded, name)
		}
		if withInternal && i.categories.Has(hidden) {
			expanded = append(expanded, hidden)
		}
	}
	return expanded
}
