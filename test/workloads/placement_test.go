package workloads

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const phase = ".status.phase"

// testPlacementUpdate has the steps of kcp's test of that name.
func testPlacementUpdate(t *testing.T, w *world) {
	f := w.newFleet(t)
	n := f.newWorkspace("second")
	n.Get(services).Want(http.StatusNotFound)
	east := f.addTarget("east")
	f.Await(kit.Locations+"/default", ".status.availableInstances", "1").Has(".status.instances", "1")
	n.coppice.Run("", "bind", "compute", f.path, "--name", "first")
	n.Get(kit.Placements+"/first").Has(phase, "Bound").Has(".status.selectedLocation.locationName", "default")

	key := f.Get(east.url).Field(kit.Label("internal.workload.kcp.io/key"))
	hold := func(value string) string {
		return "{metadata: {annotations: {finalizers.workload.kcp.io/" + key + ": " + value + "}}}"
	}
	n.Post(services, service("held", "")).OK()
	n.Post(services, service("free", "")).OK()
	n.Patch(services+"/held", hold("wait-a-bit")).OK()
	held, free := east.place(n, services+"/held"), east.place(n, services+"/free")
	east.cluster.AwaitCode(held, http.StatusOK)
	east.cluster.AwaitCode(free, http.StatusOK)
	n.Get(namespace).Has(kit.Label("state.workload.kcp.io/"+key), "Sync").Has(scheduled, "Scheduled")
	n.Get(kit.Namespaces+"/kube-system").Has(scheduled, "")

	n.Patch(kit.Placements+"/first", "{spec: {namespaceSelector: null}}").Has(phase, "Unbound")
	deletion := kit.Annotation("deletion.internal.workload.kcp.io/" + key)
	_, err := time.Parse(time.RFC3339, n.Await(namespace, scheduled, "Removing").Field(deletion))
	kit.Must(t, err)
	n.Await(services+"/free", ".metadata.finalizers[*]", "").Has(".status.clusterIP", "")
	east.cluster.Get(free).Want(http.StatusNotFound)
	east.AwaitIdle(1)
	east.cluster.Get(held).OK()
	east.copiesOf(n).Has(".items[*].status.phase", "Active")

	n.Patch(services+"/held", hold(`""`)).OK()
	east.cluster.AwaitCode(held, http.StatusNotFound)
	n.Await(namespace, scheduled, "").Has(".metadata.finalizers", "").Has(deletion, "")
	east.awaitLeft(n)

	n.Patch(kit.Placements+"/first", "{spec: {locationSelectors: [{matchLabels: {no: such}}]}}").
		Has(phase, "Pending").Has(kit.Condition("Ready", "reason"), "LocationNoMatch")
	n.Post(kit.Placements, kit.Placement("second", f.path, "namespaceSelector: {}")).Has(kit.Condition("Ready", "status"), "True")
	east.cluster.AwaitCode(held, http.StatusOK)
	n.Get(namespace).Has(kit.Label("state.workload.kcp.io/"+key), "Sync").Has(deletion, "")

	// A namespace follows its own labels too, and nothing outlasts it or its workspace.
	n.Patch(kit.Placements+"/second", "{spec: {namespaceSelector: {matchExpressions: [{key: local, operator: DoesNotExist}]}}}").OK()
	n.Post(kit.Namespaces, `{metadata: {name: extra, labels: {local: "true"}}}`).OK()
	n.Post(strings.Replace(services, "default", "extra", 1), service("a", "")).OK()
	n.Patch(kit.Namespaces+"/extra", "{metadata: {labels: null}}").OK()
	all := "/api/v1/services?labelSelector=" + v1alpha1.ClusterLabel + "=" + n.id
	east.cluster.Await(all+"&fieldSelector=metadata.name=a", kit.Names, "a")
	n.Delete(kit.Namespaces + "/extra").OK()
	n.AwaitCode(kit.Namespaces+"/extra", http.StatusNotFound)
	east.cluster.Get(all).Has(kit.Names, "free held")
	n.In("root").Delete(kit.Workspaces + "/" + n.name).OK()
	n.In("root").AwaitCode(kit.Workspaces+"/"+n.name, http.StatusNotFound)
	east.cluster.Get(all).Has(kit.Names, "")
	east.awaitLeft(n)
	f.Await(east.url, ".status.virtualWorkspaces[*].shard", "root")
}

func testLocations(t *testing.T, w *world) {
	f := w.newFleet(t)
	east, west := f.addTarget("east", "--labels", "region=eu"), f.addTarget("west", "--labels", "region=us")
	for _, region := range []string{"eu", "us", "secret"} {
		f.Post(kit.Locations, fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Location,
  metadata: {name: %s, labels: {region: %[1]s}},
  spec: {resource: {version: v1alpha1, resource: synctargets}, instanceSelector: {matchLabels: {region: %[1]s}}}}`, region)).OK()
	}
	f.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: regions}, rules: [
  {apiGroups: [scheduling.kcp.io], resources: [locations], resourceNames: [eu, us], verbs: [use]},
  {apiGroups: [apis.kcp.io], resources: [apiexports], verbs: [bind]}]}`).OK()
	f.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: regions},
  roleRef: {kind: ClusterRole, name: regions}, subjects: [{kind: User, name: ann}]}`).OK()
	n := tenantOf(kit.NewClient(t, w.coppice.Home("ann").Config).CreateChild("regional", ""), "")
	bind := "bind compute " + f.path + " --name all --timeout 1s --location-selectors "
	refuses(t, n.coppice, bind+"region=secret", "match no usable Location")

	// Neither the status nor the server's annotations are a way in.
	all := kit.Placements + "/all"
	n.Patch(all+"/status", "{status: {phase: Bound, selectedLocation: {path: a, locationName: default}}}").Has(phase, "Pending")
	n.Patch(all, `{metadata: {annotations: {coppice.internal.kcp.io/usable-locations: "*"}}}`).Want(http.StatusForbidden, "reserved")
	n.Patch(namespace, `{metadata: {annotations: {coppice.internal.kcp.io/assignment: "{}"}}}`).Want(http.StatusForbidden, "reserved")
	n.Patch(all, "{spec: {locationWorkspace: root}}").Want(http.StatusUnprocessableEntity, "immutable")

	n.coppice.Run("", "bind", "compute", f.path, "--name", "all", "--location-selectors", "region=eu")
	web := n.run("web", "", "")
	copied := east.place(n, web)
	first := east.cluster.Get(copied).Has(available, "1").Field(uid)

	f.Patch(kit.Locations+"/eu", "{metadata: {labels: {region: typo}}}").OK()
	n.Await(all, kit.Condition("Ready", "reason"), "LocationInvalid").Has(phase, "Bound")
	n.run("more", "", "")
	east.cluster.Get(copied).Has(uid, first)

	// Nor does the tenant's own slip stop what runs.
	refuses(t, n.coppice, bind+"region=ue", "match no usable Location")
	n.Await(namespace, scheduled, "NoValidTarget")
	east.cluster.Get(copied).Has(uid, first).Has(".metadata.deletionTimestamp", "")

	n.coppice.Run("", "bind", "compute", f.path, "--name", "all", "--location-selectors", "region=us")
	east.awaitLeft(n)
	west.cluster.Get(west.place(n, web)).Has(available, "1")
	n.Await(web, kit.Annotation("workload.kcp.io/handed-over"), "")
	n.Delete(all).OK()
	west.awaitLeft(n)
	n.Await(kit.LogicalCluster, kit.Annotation("coppice.internal.kcp.io/has-placements"), "")
}
