package sharing

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestTheSchemaViewShowsWhatIsBound(t *testing.T) {
	t.Parallel()
	s, tenant, other := newService(t), newSpace(t), newSpace(t)
	first := s.Get(kit.Schemas).Field(kit.Names)
	base := "/services/apiresourceschema/" + tenant.ID
	view := tenant.as("binder").At(base + "/clusters/*")
	tenant.grant("User", "binder", mayEnter, "{apiGroups: [apis.kcp.io], resources: [apibindings], resourceNames: [gadgets], verbs: [get]}")
	view.Get(kit.Schemas).Want(http.StatusForbidden, "get on all apibindings")
	right := tenant.grant("User", "binder", rule("apis.kcp.io", "apibindings", "get"))
	other.grant("User", "binder", mayAll)

	// A schema of the workspace's own is no bound one.
	tenant.Post(kit.Schemas, sizeSchema("own", "Cluster", "")).OK()
	view.Get(kit.Schemas + "/own.sizes.example.io").Want(http.StatusNotFound)
	view.Get(kit.Schemas+"?fieldSelector=metadata.name="+first).Has(".items", "[]")
	start := view.Get(kit.Schemas)
	watch := view.Watch(kit.Schemas + "?watch=1&resourceVersion=" + start.Field(revision))
	s.bindIn(tenant)
	watch.Want("ADDED", first).Has(clusterOf, s.ID)
	original := s.Get(kit.Schemas + "/" + first)
	for _, prefix := range []string{base, base + "/clusters/*", base + "/clusters/" + tenant.ID} {
		view.At(prefix).Get(kit.Schemas+"/"+first).Has(".spec", original.Field(".spec")).Has(uid, original.Field(uid))
		view.At(prefix).Get("/apis/apis.kcp.io/v1alpha1").Has(".resources[*].name", "apiresourceschemas")
	}
	if names := strings.Fields(view.Get(kit.Schemas).Field(kit.Names)); !slices.IsSorted(names) || !slices.Contains(names, first) {
		t.Errorf("the list is %v", names)
	}
	view.Get(kit.Schemas+"?labelSelector=a").Has(kit.Names, "")
	view.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Get(kit.Schemas+"/"+first).Has(".rows[0].cells[0]", first)
	view.At(base + "/clusters/" + other.ID).Get(kit.Schemas).Want(http.StatusForbidden)
	view.At("/services/apiresourceschema/"+tenant.Path).Get(kit.Schemas).Want(http.StatusBadRequest, "not the id")
	view.Delete(kit.Schemas + "/" + first).Want(http.StatusForbidden)
	view.Get(kit.ConfigMaps).Want(http.StatusNotFound)
	streamed := view.Watch(kit.Schemas + "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true" +
		"&fieldSelector=metadata.name=" + first)
	streamed.Want("ADDED", first)
	streamed.Want("BOOKMARK", "").Has(kit.Annotation("k8s.io/initial-events-end"), "true")

	// One write of the export is two events, and a client that resumes after the first misses nothing.
	const second = "next.gadgets.example.io"
	s.Post(kit.Schemas, gadgetSchema(t, first, second)).OK()
	s.offer(second)
	deleted := watch.Want("DELETED", first)
	added := watch.Want("ADDED", second)
	resumed := view.Watch(kit.Schemas + "?watch=1&resourceVersion=" + deleted.Field(revision))
	resumed.Want("DELETED", first)
	resumed.Want("ADDED", second)

	// What is bound stays, whatever becomes of the provider's objects.
	s.Delete(export).OK()
	s.Delete(kit.Schemas + "/" + second).OK()
	view.Get(kit.Schemas + "/" + second).OK()
	tenant.Delete(binding).OK()
	watch.Want("DELETED", second)
	view.Watch(kit.Schemas+"?watch=1&resourceVersion="+added.Field(revision)).Want("DELETED", second)
	tenant.Delete(right).OK()
	if events := watch.Drain(); len(events) > 0 {
		t.Errorf("the watch ended with %s", events[0])
	}
}

func TestTheSchemaViewHidesAConversionWebhook(t *testing.T) {
	t.Parallel()
	s := service{space: newSpace(t), export: "sizes"}
	s.Post(kit.Schemas, strings.Replace(sizeSchema("v1", "Cluster", ""), "strategy: None",
		"strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: 'https://private.invalid/x'}}", 1)).OK()
	s.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: sizes}, " + offerOf("v1", "{crd: {}}")[1:]).OK()
	tenant := s.consumer()
	tenant.At("/services/apiresourceschema/"+tenant.ID).Get(kit.Schemas+"/v1.sizes.example.io").
		Has(".spec.conversion", `{"strategy":"Webhook"}`)
}
