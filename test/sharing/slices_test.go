package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	partitions    = "/apis/topology.kcp.io/v1alpha1/partitions"
	partitionSets = "/apis/topology.kcp.io/v1alpha1/partitionsets"
)

func slice(name, path, export, partition string) string {
	return fmt.Sprintf("{apiVersion: apis.kcp.io/v1alpha1, kind: APIExportEndpointSlice, metadata: "+
		"{name: %s}, spec: {export: {path: %q, name: %s}, partition: %q}}",
		name, path, export, partition)
}

func topology(kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: topology.kcp.io/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
}

func TestASliceHasAURLWhileThereAreConsumers(t *testing.T) {
	t.Parallel()
	s, elsewhere := newService(t), newSpace(t)
	own, copied := endpointSlice+"/gadgets", endpointSlice+"/copy"
	s.Get(own).Has(urls, "").Has(".metadata.ownerReferences[*].uid",
		s.Get(export).Field(uid)).Has(kit.Condition("APIExportValid", "status"), "True")
	elsewhere.Post(endpointSlice, slice("copy", s.Path, "gadgets", "")).Has(urls, "")
	first, second := s.consumer(), s.consumer()
	s.Await(own, urls, s.expectedURL())
	elsewhere.Await(copied, urls, s.expectedURL())

	first.Delete(binding).OK()
	first.AwaitCode(binding, http.StatusNotFound)
	s.Delete(own).OK()
	s.Await(own, urls, s.expectedURL())
	second.Delete(binding).OK()
	s.Await(own, urls, "")
	elsewhere.Await(copied, urls, "")

	s.bindIn(first)
	elsewhere.Await(copied, urls, s.expectedURL())
	s.Delete(export).OK()
	elsewhere.Await(copied, kit.Condition("APIExportValid", "reason"), "APIExportNotFound").Has(urls, "")
	s.AwaitCode(own, http.StatusNotFound)
}

func TestASliceTakesTheVerbBind(t *testing.T) {
	t.Parallel()
	s, ws := newService(t), newSpace(t)
	ws.Post(endpointSlice, slice("a", s.Path, "missing", "")).Want(http.StatusForbidden, "no permission to bind")
	ws.grant("User", "alice", mayAll)
	ws.as("alice").Post(endpointSlice, slice("a", s.Path, "gadgets", "")).Want(http.StatusForbidden, "no permission to bind")
	s.grant("User", "alice", mayBind)
	ws.as("alice").Post(endpointSlice, slice("a", s.Path, "gadgets", "")).OK()
	ws.Patch(endpointSlice+"/a", "{spec: {export: {name: other}}}").Want(http.StatusUnprocessableEntity, "must not be changed")

	ws.Post(kit.Exports,
		`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport,
    metadata: {name: quiet, annotations: {apiexports.apis.kcp.io/skip-endpointslice: ""}}}`).OK()
	ws.Get(endpointSlice).Has(kit.Names, "a")
}

// ownRoot is for tests that relabel a Shard.
func ownRoot(t *testing.T) (root *kit.Client, label func(labels string)) {
	server := coppicetest.Start(t)
	root = kit.NewClient(t, server.Config("root"))
	return root, func(labels string) { root.Patch(shards+"/root", "{metadata: {labels: {"+labels+"}}}").OK() }
}

func TestAPartitionNarrowsASlice(t *testing.T) {
	t.Parallel()
	root, label := ownRoot(t)
	kit.ExportGadgets(root)
	root.Post(kit.Bindings, kit.Binding("gadgets", "", "gadgets")).OK()
	url, valid := root.Get(shards+"/root").Field(".spec.virtualWorkspaceURL")+
		"/services/apiexport/root/gadgets", kit.Condition("PartitionValid", "reason")
	north := endpointSlice + "/north"
	root.Post(endpointSlice, slice("north", "root", "gadgets", "north")).Has(valid, "PartitionInvalidReference").Has(urls, "")
	root.Post(partitions, topology("Partition", "north", "selector: {matchLabels: {region: north}}")).OK()
	root.Await(north, ".status.shardSelector", "region=north").Has(valid, "").Has(urls, "")
	label("region: north")
	root.Await(north, urls, url)
	root.Patch(partitions+"/north", "{spec: {selector: {matchLabels: {region: south}}}}").OK()
	root.Await(north, urls, "")
	label("region: south")
	root.Await(north, urls, url)
	root.Delete(partitions + "/north").OK()
	root.Await(north, valid, "PartitionInvalidReference").Has(urls, "")
}

func TestAPartitionSetFollowsTheShardsLabels(t *testing.T) {
	t.Parallel()
	root, label := ownRoot(t)
	const regions = ".items[*].spec.selector.matchLabels.region"
	set := partitionSets + "/regions"
	root.Post(partitionSets, topology("PartitionSet", "regions",
		"dimensions: [region, cloud], shardSelector: {matchExpressions: [{key: retired, operator: DoesNotExist}]}")).OK()
	root.Await(set, kit.Condition("PartitionsReady", "status"), "True").Has(kit.Condition("PartitionSetValid", "status"), "True")
	root.Get(partitions).Has(kit.Names, "")

	label("region: North_1, cloud: own")
	made := root.Await(partitions, regions, "North_1").Has(".items[*].metadata.ownerReferences[*].name",
		"regions").Has(".items[*].spec.selector.matchExpressions[*].key", "retired")
	root.Await(set, ".status.count", "1")
	root.Delete(partitions + "/" + made.Field(kit.Names)).OK()
	root.Await(partitions, regions, "North_1")
	label("region: south")
	root.Await(partitions, regions, "south")
	label("retired: now")
	root.Await(partitions, regions, "")
	label("retired: null")
	root.Await(partitions, regions, "south")
	root.Delete(set).OK()
	root.Await(partitions, regions, "")
}

func TestMalformedSelectorsOfShardsAreRefused(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	for _, selector := range []string{
		"matchLabels: {'no spaces': a}", "matchLabels: {a: 'no spaces'}", "matchExpressions: [{key: a, operator: Near}]",
		"matchExpressions: [{key: a, operator: In}]",
	} {
		ws.Post(partitionSets, topology("PartitionSet", "a", "shardSelector: {"+selector+"}")).Want(http.StatusUnprocessableEntity,
			"spec.shardSelector")
		ws.Post(partitions, topology("Partition", "a", "selector: {"+selector+"}")).Want(http.StatusUnprocessableEntity, "spec.selector")
	}
	ws.Post(partitionSets,
		topology("PartitionSet", "a", "shardSelector: {matchExpressions: ["+strings.Repeat("{key: a, operator: Exists},", 11)+"]}")).
		Want(http.StatusUnprocessableEntity, "at most 10")
}
