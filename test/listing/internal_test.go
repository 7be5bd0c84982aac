package listing

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

const (
	internal = crdtypes.InternalAnnotation
	group    = "/apis/db.example.io/v1"
	replicas = group + "/namespaces/default/replicas"
)

var (
	publicObjects   = []string{"database.db.example.io/orders", "backup.db.example.io/orders"}
	internalObjects = []string{"replica.db.example.io/orders", "failover.db.example.io/orders", "backupchunk.db.example.io/orders"}
	allObjects      = slices.Concat(publicObjects, internalObjects)

	publicTypes   = []string{"databases.db.example.io", "backups.db.example.io"}
	internalTypes = []string{"replicas.db.example.io", "failovers.db.example.io", "backupchunks.db.example.io"}
	allTypes      = slices.Concat(publicTypes, internalTypes)
)

func operatorCRDs(t *testing.T) string { return kit.Example(t, "internal-resources/crds.yaml") }

func (s served) withObjects() served {
	s.T.Helper()
	for manifest := range strings.SplitSeq(kit.Example(s.T, "internal-resources/objects.yaml"), "---\n") {
		s.Create(manifest).OK()
	}
	return s
}

func TestKubectlLeavesInternalResourcesOutOfCategories(t *testing.T) {
	eachWay(t, operatorCRDs(t), func(t *testing.T, s served) {
		kubectl := s.kubectl()
		kubectl.Run(kit.Example(t, "internal-resources/objects.yaml"), "apply", "-f", "-")
		for types, want := range map[string][]string{
			"all": publicObjects, "storage": publicObjects, "all,all-internal": allObjects, "internal": internalObjects,
			"replicas,fo,backupchunk": internalObjects,
		} {
			wantWords(t, kubectl.Run("", "get", types, "-o", "name"), want...)
		}
		wantWords(t, kubectl.Run("", "api-resources", "--api-group=db.example.io", "-o", "name"), allTypes...)
		kit.Contains(t, kubectl.Run("", "explain", "replicas"), "Replica")
		s.author.Get(s.definitions["replicas"]).Has(".spec.names.categories", `["all","storage"]`)
	})
}

func TestAnnotationTakesEffectAtOnce(t *testing.T) {
	eachWay(t, operatorCRDs(t), func(t *testing.T, s served) {
		s.withObjects()
		watch := s.Watch(replicas + "?watch=true")
		watch.Want("ADDED", "orders")
		aggregated := s.With("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
		const shown, hidden = `["all","storage"]`, `["all-internal","storage-internal","internal"]`
		tag, coppice, kubectl := aggregated.Get("/apis").OK().Header.Get("ETag"), s.coppice(), s.kubectl()
		for _, step := range []struct {
			value any
			want  string
		}{{nil, shown}, {"true", hidden}, {"false", shown}, {"true", hidden}, {"True", shown}} {
			s.annotate("replicas", internal, step.value).OK()
			s.Get(group).Has(`.resources[?(@.name=="replicas")].categories`, step.want)
			tag = aggregated.With("If-None-Match", tag).Get("/apis").
				Has(`.items[?(@.metadata.name=="db.example.io")].versions[0].resources[?(@.resource=="replicas")].categories`,
					step.want).Header.Get("ETag")

			want := publicObjects
			if step.want == shown {
				want = allObjects[:3]
			}
			wantWords(t, coppice.Run("", "get", "all", "-o", "name"), want...)
			kubectl.Run("", "api-resources") // which refreshes kubectl's own cache
			wantWords(t, kubectl.Run("", "get", "all", "-o", "name"), want...)
		}
		s.Delete(replicas + "/orders").OK()
		watch.Want("DELETED", "orders")
	})
}

func TestInternalResourcesWorkAsOthersDo(t *testing.T) {
	eachWay(t, operatorCRDs(t), func(t *testing.T, s served) {
		const replica = "{apiVersion: db.example.io/v1, kind: Replica, metadata: {%s}}"
		owner := s.Create("{apiVersion: db.example.io/v1, kind: Failover, metadata: {name: owner}}").OK().Field(".metadata.uid")
		s.Create(fmt.Sprintf(replica,
			"name: owned, ownerReferences: [{apiVersion: db.example.io/v1, kind: Failover, name: owner, uid: "+owner+"}]")).OK()
		s.Delete(group + "/namespaces/default/failovers/owner").OK()
		s.AwaitCode(replicas+"/owned", http.StatusNotFound)

		s.Post(kit.Namespaces, "{metadata: {name: brief}}").OK()
		s.Create(fmt.Sprintf(replica, "name: inside, namespace: brief")).OK()
		s.Delete(kit.Namespaces + "/brief").OK()
		s.AwaitCode(kit.Namespaces+"/brief", http.StatusNotFound)
		s.Get(group+"/replicas").Has(kit.Names, "")

		kubectl := s.kubectl()
		kubectl.Run(`{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "reader"}, "rules": [
			{"verbs": ["access"], "nonResourceURLs": ["/"]}, {"verbs": ["list"], "apiGroups": ["db.example.io"],
    "resources": ["replicas"]}]}`, "create", "-f", "-")
		kubectl.Run("", "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=ada")
		ada := kit.NewClient(t, coppicetest.Shared(t).UserConfig(t, s.path, "ada"))
		ada.Get(replicas).OK()
		ada.Get(group + "/failovers").Want(http.StatusForbidden)
	})
}
