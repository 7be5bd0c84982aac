package apiserver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// apiSet returns the resources that a request can see.
func (h *handler) apiSet(ctx context.Context) ([]*catalog.Entry, error) {
	if scope := scopeOf(ctx); scope != nil && scope.APIs != nil {
		return scope.APIs.List(h.DB.Read(ctx))
	}
	return h.Catalog.List(h.DB.Read(ctx), logicalcluster.From(ctx))
}

// hashOf is equal for two sets only if all documents about them are.
func hashOf(entries []*catalog.Entry) string {
	hash := sha256.New()
	hash.Write([]byte(buildID))
	for _, entry := range entries {
		_, _ = fmt.Fprintln(hash, entry.Hash, entry.Terminating, entry.Internal) // a hash takes any write
	}
	return strings.ToUpper(hex.EncodeToString(hash.Sum(nil)))
}

// discoveryDocuments describe one set of APIs. They are shared, and encoding
// sets an object's kind for a moment, so each is copied before it is sent.
type discoveryDocuments struct {
	// groups has the core group first.
	groups     []metav1.APIGroup
	aggregated []apidiscoveryv2.APIGroupDiscovery
	resources  map[string][]metav1.APIResource // by group and version
}

var terminatingVerbs = []string{"delete", "deletecollection", "get", "list", "watch"}

func describeResources(entry *catalog.Entry, v *descriptor.Version) []metav1.APIResource {
	names := &entry.Names
	resource := metav1.APIResource{
		Name: names.Plural, SingularName: names.Singular, Kind: names.Kind, Namespaced: entry.Namespaced,
		Verbs: v.Verbs, ShortNames: names.ShortNames, Categories: names.Categories,
	}
	if entry.Internal {
		resource.Categories = descriptor.InternalCategories(names.Categories)
	}
	if entry.Terminating {
		resource.Verbs = terminatingVerbs
	}
	if entry.StorageVersion != "" {
		resource.StorageVersionHash = cmp.Or(entry.StorageVersionHash,
			discovery.StorageVersionHash(entry.Group, entry.StorageVersion, names.Kind))
	}
	resources := []metav1.APIResource{resource}
	for _, sub := range v.Subresources {
		resource := metav1.APIResource{
			Name: names.Plural + "/" + sub.Name, Kind: sub.Kind.Kind, Namespaced: entry.Namespaced, Verbs: sub.Verbs,
		}
		if sub.Kind.Group != entry.Group || sub.Kind.Version != v.Name {
			resource.Group, resource.Version = sub.Kind.Group, sub.Kind.Version
		}
		resources = append(resources, resource)
	}
	return resources
}

// newDiscovery keeps the order of the entries, so that built-in groups win a contested short name.
func newDiscovery(entries []*catalog.Entry) (*discoveryDocuments, int, error) {
	docs := &discoveryDocuments{resources: map[string][]metav1.APIResource{"v1": {}}}
	groups, versions, count := []string{""}, map[string][]string{"": {"v1"}}, 0
	custom := map[schema.GroupResource]bool{}
	for _, entry := range entries {
		custom[entry.GroupResource()] = entry.Owner != directory.Owner{}
		for i := range entry.Versions {
			v := &entry.Versions[i]
			key := schema.GroupVersion{Group: entry.Group, Version: v.Name}.String()
			if versions[entry.Group] == nil {
				groups = append(groups, entry.Group)
			}
			if docs.resources[key] == nil {
				versions[entry.Group] = append(versions[entry.Group], v.Name)
			}
			docs.resources[key] = append(docs.resources[key], describeResources(entry, v)...)
			count++
		}
	}
	for _, group := range groups {
		slices.SortFunc(versions[group], func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
		if err := docs.addGroup(group, versions[group], custom); err != nil {
			return nil, 0, err
		}
	}
	const bytesPerResource = 1024
	return docs, count * bytesPerResource, nil
}

// addGroup spells out the group and version of custom kinds only, as kube-apiserver does.
func (d *discoveryDocuments) addGroup(name string, versions []string, custom map[schema.GroupResource]bool) error {
	group := metav1.APIGroup{Name: name}
	whole := apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, v := range versions {
		key := schema.GroupVersion{Group: name, Version: v}.String()
		group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: key, Version: v})
		qualified := slices.Clone(d.resources[key])
		for i := range qualified {
			plural, _, _ := strings.Cut(qualified[i].Name, "/")
			if qualified[i].Version == "" && custom[schema.GroupResource{Group: name, Resource: plural}] {
				qualified[i].Group, qualified[i].Version = name, v
			}
		}
		resources, err := endpoints.ConvertGroupVersionIntoToDiscovery(qualified)
		if err != nil {
			return err
		}
		whole.Versions = append(whole.Versions, apidiscoveryv2.APIVersionDiscovery{
			Version: v, Resources: resources, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent,
		})
	}
	group.PreferredVersion = group.Versions[0]
	d.groups, d.aggregated = append(d.groups, group), append(d.aggregated, whole)
	return nil
}

func (h *handler) serveDiscovery(w http.ResponseWriter, req *http.Request) {
	ctx := req.Context()
	entries, err := h.apiSet(ctx)
	if err != nil {
		fail(w, req, err)
		return
	}
	hash := hashOf(entries)
	docs, err := h.discovery.Get(h.DB.Read(ctx), hash, func(*kv.Reader) (*discoveryDocuments, int, error) { return newDiscovery(entries) })
	if err != nil {
		fail(w, req, err)
		return
	}
	root, rest, _ := strings.Cut(strings.Trim(addressOf(ctx).rest, "/"), "/")
	// Views with a catalog of their own have only the older form, which is what kcp's clients compare with.
	scope := scopeOf(ctx)
	if rest == "" && wantsAggregated(req) && (scope == nil || scope.APIs == nil) {
		list := &apidiscoveryv2.APIGroupDiscoveryList{Items: docs.aggregated[1:]}
		if root == "api" {
			list.Items = docs.aggregated[:1]
		}
		aggregated.ServeHTTPWithETag(list, hash, apidiscoveryv2.SchemeGroupVersion, codecs, w, req)
		return
	}
	document := docs.legacy(root, rest, req.Host, scope != nil && scope.EmptyCore)
	if document == nil {
		fail(w, req, errNoRoute)
		return
	}
	responsewriters.WriteObjectNegotiated(codecs, negotiation.DefaultEndpointRestrictions,
		schema.GroupVersion{}, w, req, http.StatusOK, document, false)
}

func wantsAggregated(req *http.Request) bool {
	media, ok := negotiation.NegotiateMediaTypeOptions(req.Header.Get("Accept"),
		codecs.SupportedMediaTypes(), aggregated.DiscoveryEndpointRestrictions)
	return ok && media.Convert != nil && media.Convert.GroupVersion() == apidiscoveryv2.SchemeGroupVersion
}

// legacy returns the document at /<root>/<rest>, or nil.
func (d *discoveryDocuments) legacy(root, rest, host string, emptyCore bool) runtime.Object {
	isVersion := (root == "api") != strings.Contains(rest, "/")
	switch resources := d.resources[rest]; {
	case root == "api" && rest == "":
		list := &metav1.APIVersions{
			ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: host}},
		}
		list.Versions = []string{}
		for _, v := range d.groups[0].Versions {
			// kubectl api-resources fails on a version that has no resources.
			if emptyCore || len(d.resources[v.Version]) > 0 {
				list.Versions = append(list.Versions, v.Version)
			}
		}
		return list
	case rest == "":
		return &metav1.APIGroupList{Groups: d.groups[1:]}
	case isVersion && resources != nil:
		return &metav1.APIResourceList{GroupVersion: rest, APIResources: resources}
	}
	if i := slices.IndexFunc(d.groups, func(g metav1.APIGroup) bool { return g.Name == rest }); root == "apis" && i > 0 {
		return new(d.groups[i])
	}
	return nil
}
