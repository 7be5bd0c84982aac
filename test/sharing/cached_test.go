package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	cachedResources = "/apis/cache.kcp.io/v1alpha1/clustercachedresources"
	cachedSlices    = "/apis/cache.kcp.io/v1alpha1/clustercachedresourceendpointslices"
	virtualStorage  = "{virtual: {reference: {apiGroup: cache.kcp.io, kind: ClusterCachedResourceEndpointSlice, name: sizes}}}"
)

var storageFault = kit.Condition("VirtualStorageValid", "reason")

func size(name, labels string) string {
	return fmt.Sprintf("{apiVersion: example.io/v1, kind: Size, metadata: {name: %s, labels: {%s}}, spec: {cpus: 2}}", name, labels)
}

func cachedResource(name, spec string) string {
	return fmt.Sprintf("{apiVersion: cache.kcp.io/v1alpha1, kind: ClusterCachedResource, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func sizeSchema(prefix, scope, properties string) string {
	version := "{name: %s, served: true, storage: %t, schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}"
	return fmt.Sprintf(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: %s.sizes.example.io}, spec: {
		group: example.io, scope: %s, names: {kind: Size, listKind: SizeList, plural: sizes, singular: size}, conversion: {strategy: None},
		versions: [%s, %s]}}`, prefix, scope, fmt.Sprintf(version, "v1", true, properties), fmt.Sprintf(version, "v2", false, properties))
}

func offerOf(prefix, storage string) string {
	return "{spec: {resources: [{group: example.io, name: sizes, schema: " + prefix + ".sizes.example.io, storage: " + storage + "}]}}"
}

// newCatalogue exports those of its Sizes that have no label draft.
func newCatalogue(t *testing.T) service {
	t.Helper()
	s := service{space: newSpace(t), export: "sizes"}
	s.grant("User", "controller", mayEnter, onContent(every))
	s.identity = kit.ExportSizes(s.Client)
	return s
}

func TestCachedObjectsAppearReadOnlyInEveryConsumer(t *testing.T) {
	t.Parallel()
	s := newCatalogue(t)
	s.Get(kit.Exports+"/sizes").Has(kit.Condition("VirtualStorageValid", "status"), "True")
	first, second := s.consumer(), s.consumer()
	for _, tenant := range []space{first, second} {
		tenant.Get(kit.Sizes).Has(kit.Names, "large small").Has(".items[*]"+clusterOf, tenant.ID+" "+tenant.ID)
		tenant.Get(kit.Sizes+"/small").Has(uid, s.Get(kit.Sizes+"/small").Field(uid)).Has(".spec.cpus", "2").Has(clusterOf, tenant.ID)
		tenant.Get(kit.Sizes + "/draft").Want(http.StatusNotFound)
	}
	s.Await(cachedResources+"/sizes", ".status.resourceCounts.*", "2 2").Has(phase, "Ready")
	first.Get(kit.Bindings+"/sizes").Has(".status.boundResources[*].storageVersions", "")
	first.Get("/apis/example.io/v1").Has(".resources[*].verbs[*]", "get list watch")
	page := first.Get(kit.Sizes+"?limit=1").Has(kit.Names, "large")
	first.Get(kit.Sizes+"?limit=5&continue="+page.Field(".metadata.continue")).Has(kit.Names, "small")
	first.Get(kit.Sizes+"?fieldSelector=metadata.name=small").Has(kit.Names, "small")
	for _, answer := range []*kit.Response{
		first.Post(kit.Sizes, size("own", "")), first.Patch(kit.Sizes+"/small", "{spec: {cpus: 9}}"), first.Delete(kit.Sizes + "/small"),
		first.Delete(kit.Sizes), apply(first.Client, kit.Sizes+"/small", size("small", "")),
	} {
		answer.Want(http.StatusMethodNotAllowed)
	}

	// The consumer's own roles are enough, and are needed.
	first.grant("User", "reader", mayEnter)
	first.as("reader").Get(kit.Sizes).Want(http.StatusForbidden)
	first.grant("User", "reader", rule("example.io", "sizes", "list"))
	first.as("reader").Get(kit.Sizes).Has(kit.Names, "large small")

	// An owner that is not the workspace's own must not pass for one that has gone.
	owned := func(name, apiVersion, kind, uid string) string {
		return kit.ConfigMap(fmt.Sprintf("name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: small, uid: %s}]", name, apiVersion,
			kind, uid))
	}
	first.Post(kit.ConfigMaps, owned("kept", "example.io/v1", "Size", s.Get(kit.Sizes+"/small").Field(uid))).OK()
	first.Post(kit.ConfigMaps, owned("collected", "v1", "ConfigMap", "gone")).OK()
	first.AwaitCode(kit.ConfigMaps+"/collected", http.StatusNotFound)
	first.Get(kit.ConfigMaps + "/kept").OK()

	first.Delete(kit.Bindings + "/sizes").OK()
	first.AwaitCode(kit.Sizes, http.StatusNotFound)
	s.Get(kit.Sizes).Has(kit.Names, "draft large small")
	s.Delete(kit.Exports + "/sizes").OK()
	second.Await(kit.Sizes, kit.Names, "")
}

func TestWatchesOfCachedObjectsFollowTheWholeSelector(t *testing.T) {
	t.Parallel()
	s := newCatalogue(t)
	first, second := s.consumer(), s.consumer()
	from := kit.Sizes + "?watch=1&resourceVersion=" + first.Get(kit.Sizes).Field(revision)
	watches := map[string]*kit.Watch{first.ID: first.Watch(from), second.ID: second.Watch(from)}
	s.Post(kit.Sizes, size("hidden", "draft: x")).OK()
	s.Patch(kit.Sizes+"/draft", "{metadata: {labels: {draft: null}}}").OK()
	s.Patch(kit.Sizes+"/small", "{spec: {cpus: 1}}").OK()
	s.Patch(kit.Sizes+"/large", "{metadata: {labels: {draft: again}}}").OK()
	s.Delete(kit.Sizes + "/small").OK()
	wantEvents := func(id string, watch *kit.Watch) {
		watch.Want("ADDED", "draft").Has(clusterOf, id)
		watch.Want("MODIFIED", "small").Has(".spec.cpus", "1")
		watch.Want("DELETED", "large")
		watch.Want("DELETED", "small")
	}
	for id, watch := range watches {
		wantEvents(id, watch)
	}
	wantEvents(first.ID, first.Watch(from))

	// No event could tell of what a new selector shows, so a watch starts over, whenever it comes.
	before := first.Get(kit.Sizes).Field(revision)
	s.Patch(cachedResources+"/sizes", "{spec: {labelSelector: null}}").OK()
	first.Await(kit.Sizes, kit.Names, "draft hidden large")
	for _, watch := range []*kit.Watch{watches[first.ID], first.Watch(kit.Sizes + "?watch=1&resourceVersion=" + before)} {
		watch.Want("ERROR", "").Has(".code", "410")
	}
	s.Delete(cachedResources + "/sizes").OK()
	first.Await(kit.Sizes, kit.Names, "")
	s.Await(kit.Exports+"/sizes", storageFault, "InvalidReference")
	s.Await(cachedSlices+"/sizes", kit.Condition("ResourceValid", "reason"), "ClusterCachedResourceNotFound")
}

func TestWhatCannotBeCachedIsRefused(t *testing.T) {
	t.Parallel()
	s := newCatalogue(t)
	s.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	s.Create(kit.CRD("Region", "Cluster", "")).OK()
	for spec, cause := range map[string]string{
		"group: example.io, resource: widgets":            "is namespaced",
		"group: example.io, version: v2, resource: sizes": "caches sizes.example.io already",
		"resource: namespaces":                            "server's own",
		"group: tenancy.kcp.io, resource: workspaces":     "server's own",
	} {
		s.Post(cachedResources, cachedResource("other", spec)).Want(http.StatusForbidden, cause)
	}
	s.Patch(cachedResources+"/sizes", "{spec: {resource: regions}}").Want(http.StatusUnprocessableEntity, "immutable")
	s.Patch(cachedResources+"/sizes", "{spec: {labelSelector: {matchExpressions: [{key: a, operator: Near}]}}}").
		Want(http.StatusUnprocessableEntity, "operator")
	s.grant("User", "blind", mayEnter, rule("cache.kcp.io", every, every))
	s.as("blind").Post(cachedResources, cachedResource("regions", "group: example.io, resource: regions")).
		Want(http.StatusForbidden, "takes the right to list them")
	s.as("blind").Patch(cachedResources+"/sizes", "{spec: {labelSelector: null}}").Want(http.StatusForbidden, "right to list")

	// Nobody publishes another's objects, or has the server send requests to other storage.
	tenant := s.consumer()
	tenant.Post(cachedResources, cachedResource("again", "group: example.io, resource: sizes")).Want(http.StatusForbidden,
		"another workspace's")
	tenant.Create("{apiVersion: cache.kcp.io/v1alpha1, kind: ClusterCachedResourceEndpointSlice, metadata: {name: a}, spec: "+
		"{export: {name: a}, clusterCachedResource: {name: sizes, path: '"+s.Path+"'}}}").Want(http.StatusForbidden, "own workspace")
	export := kit.Exports + "/sizes"
	s.Patch(export, offerOf("v1", "{virtual: {reference: {apiGroup: example.io, kind: Region, name: a}}}")).
		Want(http.StatusForbidden, "must be a ClusterCachedResourceEndpointSlice")
	s.Patch(export, offerOf("v1", "{crd: {}}")).Want(http.StatusForbidden, "between crd and virtual")
	s.Patch(export, offerOf("v1", "{}")).Want(http.StatusUnprocessableEntity, "either crd or virtual")

	s.Patch(export, offerOf("v1", strings.Replace(virtualStorage, "}}}", "}, identityHash: other}}", 1))).Has(storageFault,
		"InvalidReference")
	tenant.Await(kit.Sizes, kit.Names, "")
	hash := s.Get(cachedResources + "/sizes").Field(".status.identityHash")
	s.Patch(export, offerOf("v1", strings.Replace(virtualStorage, "}}}", "}, identityHash: '"+hash+"'}}", 1))).Has(storageFault, "")
	older := "/apis/apis.kcp.io/v1alpha1/apiexports/sizes"
	s.Put(older, string(s.Get(older).Body)).OK()
	s.Get(export).Has(".spec.resources[0].storage.virtual.identityHash", hash)
	tenant.Await(kit.Sizes, kit.Names, "large small")
}

func TestCachedObjectsAreServedUnderTheExportsSchema(t *testing.T) {
	t.Parallel()
	s := newCatalogue(t)
	tenant := s.consumer()
	s.Post(kit.Schemas, sizeSchema("next", "Cluster", "tier: {type: string, default: basic}")).OK()
	changed := s.Patch(kit.Exports+"/sizes", offerOf("next", virtualStorage)).Has(storageFault, "SchemaDiffers")
	kit.Contains(t, strings.Join(changed.Header.Values("Warning"), " "), "differs from this workspace's own definition")
	tenant.Await("/apis/example.io/v2/sizes/small", ".spec", `{"tier":"basic"}`)
	tenant.Get(kit.Sizes+"/small").Has(".spec", `{"tier":"basic"}`)
}

func TestABoundResourceIsCachedOnlyWithoutAMaximalPolicy(t *testing.T) {
	t.Parallel()
	origin, middle := service{space: newSpace(t), export: "sizes"}, service{space: newSpace(t), export: "sizes"}
	origin.Post(kit.Schemas, sizeSchema("v1", "Cluster", "cpus: {type: integer}")).OK()
	origin.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: sizes}, " + offerOf("v1", "{crd: {}}")[1:]).OK()
	kit.CacheSizes(middle.Client)
	middle.Get(cachedResources+"/sizes").Has(kit.Condition("ResourceValid", "reason"), "ResourceNotFound")
	origin.bindIn(middle.space)
	middle.Post(kit.Sizes, size("bound", "")).OK()
	tenant := middle.consumer()
	tenant.Await(kit.Sizes, kit.Names, "bound")
	origin.Patch(kit.Exports+"/sizes", "{spec: {maximalPermissionPolicy: {local: {}}}}").OK()
	tenant.Await(kit.Sizes, kit.Names, "")
}

func TestCachedResourcesAreBoundedInSize(t *testing.T) {
	t.Parallel()
	s := newCatalogue(t)
	s.Create(kit.CRD("Blob", "Cluster", "text: {type: string}")).OK()
	const blobs = "/apis/example.io/v1/blobs"
	post := func(i int) *kit.Response {
		return s.Do(http.MethodPost, blobs, "application/json", fmt.Sprintf(
			`{"apiVersion": "example.io/v1", "kind": "Blob", "metadata": {"name": "b%d"}, "spec": {"text": %q}}`,
			i, strings.Repeat("x", 1<<20)))
	}
	for i := range 16 {
		post(i).OK()
	}
	cached := cachedResource("blobs", "group: example.io, resource: blobs")
	s.Post(cachedResources, cached).Want(http.StatusForbidden, "16 MiB")
	s.Delete(blobs + "/b0").OK()
	s.Post(cachedResources, cached).Has(phase, "Ready")
	post(0).Want(http.StatusForbidden, "16 MiB")
	s.Patch(blobs+"/b1", "{spec: {text: short}}").OK()
	post(0).OK()
}

func TestProvidersSeeCachedObjectsOnlyInConsumers(t *testing.T) {
	t.Parallel()
	s := newCatalogue(t)
	tenant, stranger := s.consumer(), newSpace(t)
	address := kit.ShardOf(s.Client).Field(".spec.virtualWorkspaceURL") + "/services/replication/" + s.ID + "/sizes"
	s.Await(cachedSlices+"/sizes", urls, address)
	in := func(user, cluster string) *kit.Client { return s.as(user).AtURL(address + "/clusters/" + cluster) }
	for _, view := range []*kit.Client{in("controller", tenant.ID), s.view(tenant.ID)} {
		view.Get(kit.Sizes).Has(kit.Names, "large small").Has(".items[0]"+clusterOf, tenant.ID)
		view.Watch(kit.Sizes+"?watch=1").Want("ADDED", "large")
	}
	in("controller", tenant.ID).Delete(kit.Sizes + "/small").Want(http.StatusForbidden)
	in("controller", tenant.ID).Get(kit.ConfigMaps).Want(http.StatusForbidden)
	in("controller", stranger.ID).Get(kit.Sizes).Want(http.StatusForbidden)
	in("controller", "*").Get("/apis/example.io/v1").Has(".resources[*].name", "sizes")
	in("controller", "*").Get(kit.Sizes).Want(http.StatusBadRequest)
	s.view("*").Get(kit.Sizes).Has(kit.Names, "")
	tenant.grant("User", "owner", mayAll)
	in("owner", tenant.ID).Get(kit.Sizes).Want(http.StatusForbidden, "apiexports/content")
	s.grant("User", "lister", mayEnter, onContent("list"))
	in("lister", tenant.ID).Get(kit.Sizes).OK()
	in("lister", tenant.ID).Get(kit.Sizes + "/small").Want(http.StatusForbidden)

	// An identity is no secret, so a claim shows the objects only where they are bound.
	claim := claimOn("example.io", "sizes", every).of(s.identity)
	claimant := newClaimant(t, claim)
	claimant.bindIn(tenant, claim.within("matchLabels: {tier: large}"))
	claimant.bindIn(stranger, claim.accepted())
	claimant.view(tenant.ID).Get(kit.Sizes).Has(kit.Names, "large")
	claimant.view(stranger.ID).Get(kit.Sizes).Want(http.StatusNotFound)
	claimant.view(stranger.ID).Get(kit.Sizes + "?watch=1&timeoutSeconds=1").Want(http.StatusNotFound)
}
