package agent

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// soak changes both sides at random, and kills a process while the agent is still at work on that.
type soak struct {
	*service
	random  *rand.Rand
	tenants []*tenant
	// copyUIDs has the first copy that was seen of each original, by the original's UID.
	copyUIDs map[string]string
}

func testSoak(t *testing.T, w *world) {
	t.Logf("the seed is %d", *seed)
	server := kit.StartRoot(t)
	s := &soak{service: w.newServiceOn(t, server), random: rand.New(rand.NewPCG(*seed, 0)), copyUIDs: map[string]string{}}
	resource := s.publish(ofDatabases, "related: ["+passwordUp+", "+configDown+"]")
	for range 3 {
		n := s.newTenant()
		n.Post(kit.ConfigMaps, kit.ConfigMap("name: shared")).OK()
		s.tenants = append(s.tenants, n)
	}
	for kill := range *kills {
		for range 5 + s.random.IntN(20) {
			s.step(s.tenants[s.random.IntN(len(s.tenants))])
		}
		switch victim := s.random.IntN(3); {
		case kill%8 == 4: // it is slow to start
			w.cluster.Kill()
			w.cluster.Restart()
		case victim == 0:
			server.Kill()
			server.Restart()
		default:
			s.agent.Kill()
			s.agent.Restart()
		}
		if s.random.IntN(3) == 0 {
			kit.Eventually(t, s.converged)
		}
	}
	kit.Eventually(t, s.converged)
	s.await(resource, v1alpha1.ObjectsSynced, "True")
	s.cluster.Await(resource, ".status.orphans", "0")

	for _, n := range s.tenants {
		n.Delete(databases).OK()
	}
	s.agent.Kill()
	s.agent.Restart()
	kit.Eventually(t, s.converged)
	for _, n := range s.tenants {
		s.awaitNamespaceDeleted(n.id)
	}
}

// step does not mind a refusal, since it does not look before it writes.
func (s *soak) step(n *tenant) {
	name, value := fmt.Sprint("db", s.random.IntN(6)), s.random.IntN(1000)
	move, choice := s.random.IntN(8), s.random.Float64()
	copies := s.copiesOf(n)
	var copied string
	if len(copies) > 0 {
		copied = "/apis/example.io/v1/namespaces/" + n.id + "/databases/" + copies[int(choice*float64(len(copies)))].GetName()
	}
	switch {
	case move < 3:
		n.Post(databases, database(name, fmt.Sprintf("size: %d, secretName: %s, configs: [shared]", value, name)))
	case move == 3:
		n.Patch(databases+"/"+name, fmt.Sprintf("{spec: {size: %d}}", value))
	case move == 4:
		n.Delete(databases + "/" + name)
	case copied == "":
	case move == 5:
		s.cluster.Patch(copied, fmt.Sprintf("{spec: {size: %d}}", value))
	case move == 6:
		s.cluster.Patch(copied+"/status", fmt.Sprintf("{status: {phase: p%d}}", value))
	default:
		s.cluster.Post(n.inCluster("secrets"), secret(name, "AAAA"))
	}
}

func items(answer *kit.Response) []unstructured.Unstructured {
	var list unstructured.UnstructuredList
	answer.OK().Into(&list)
	return list.Items
}

// copiesOf fails the test if an original's copy has ever been another object.
func (s *soak) copiesOf(n *tenant) []unstructured.Unstructured {
	copies := items(n.copies("/apis/example.io/v1/databases"))
	for _, copied := range copies {
		original := copied.GetAnnotations()[v1alpha1.UIDAnnotation]
		if first, seen := s.copyUIDs[original]; seen && first != string(copied.GetUID()) {
			s.t.Fatalf("the copy of %s in %s has been made twice", copied.GetAnnotations()[v1alpha1.NameAnnotation], n.id)
		}
		s.copyUIDs[original] = string(copied.GetUID())
	}
	return copies
}

func (s *soak) converged() error {
	for _, n := range s.tenants {
		content := map[string]string{}
		for _, copied := range s.copiesOf(n) {
			content[copied.GetAnnotations()[v1alpha1.UIDAnnotation]] = fmt.Sprint(copied.Object["spec"], copied.Object["status"])
		}
		originals := items(n.Get(databases))
		var passwords []string
		for _, original := range originals {
			want, got := fmt.Sprint(original.Object["spec"], original.Object["status"]), content[string(original.GetUID())]
			if got != want || original.GetDeletionTimestamp() != nil {
				return fmt.Errorf("%s in %s has %s and the deletion time %v, and its copy has %q",
					original.GetName(), n.id, want, original.GetDeletionTimestamp(), got)
			}
			if s.cluster.Get(n.inCluster("secrets/"+original.GetName())).Code == http.StatusOK {
				passwords = append(passwords, original.GetName())
			}
		}
		hasConfig := s.cluster.Get(n.inCluster("configmaps/shared")).Code == http.StatusOK
		if got := n.Get(secrets).Field(kit.Names); len(content) != len(originals) || hasConfig != (len(originals) > 0) ||
			got != strings.Join(passwords, " ") {
			return fmt.Errorf("%s has %d originals and %d copies; the Secrets %q for %q; its ConfigMap is copied: %t",
				n.id, len(originals), len(content), got, passwords, hasConfig)
		}
	}
	return nil
}
