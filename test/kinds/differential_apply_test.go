package kinds

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// applied is one manifest on one server.
type applied struct {
	*side
	name  string
	patch step
}

func (a applied) do(query string) *kit.Response {
	a.t.Helper()
	response, err := a.client.Try(http.MethodPatch, a.expand("$url/"+a.name+"?fieldManager=gitops"+query),
		contentTypes["apply"], a.body(a.patch))
	kit.Must(a.t, err)
	return response
}

// drift says what applying the manifest again does to the object, or nothing.
func (a applied) drift() string {
	a.t.Helper()
	live := a.client.Get(a.expand("$url/" + a.name)).OK()
	for _, query := range []string{"&dryRun=All", ""} {
		answer := a.do(query).OK()
		if version := ".metadata.resourceVersion"; answer.Field(version) != live.Field(version) {
			return fmt.Sprintf("it is written:\n%s\n%s", live, answer)
		}
		if was, is := withoutManagers(live), withoutManagers(answer); was != is {
			return fmt.Sprintf("the answer differs:\n%s\n%s", was, is)
		}
	}
	return ""
}

func withoutManagers(response *kit.Response) string {
	var object map[string]any
	response.Into(&object)
	delete(object["metadata"].(map[string]any), "managedFields")
	return fmt.Sprint(object)
}

// awaitNextSecond lets the times in managedFields differ, which have no finer unit.
func awaitNextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }

// unchangedApplies applies manifests twice to both servers, and returns the resources that it has covered.
// A workspace must write nothing the second time, also where Kubernetes does.
func unchangedApplies(t *testing.T, kubernetes *rest.Config, samples []script, constants map[string]string) sets.Set[string] {
	const namespace = "unchanged"
	workspace, covered := coppicetest.Shared(t).MasterConfig(newSpace(t).Path), sets.New[string]()
	for _, config := range []*rest.Config{workspace, kubernetes} {
		kit.NewClient(t, config).Post(kit.Namespaces, "{metadata: {name: "+namespace+"}}").OK()
	}
	var pairs [][2]applied
	add := func(s script, name, metadata string) {
		var pair [2]applied
		for i, config := range []*rest.Config{workspace, kubernetes} {
			pair[i] = applied{
				newSide(t, config, namespace, &s, constants), name, step{With: json.RawMessage(`{"metadata": {` + metadata + `}}`)},
			}
			pair[i].beta = s.Beta && config == kubernetes
			kit.Eventually(t, func() error { // Kubernetes takes a moment to serve a new CRD
				if answer := pair[i].do(""); answer.Code != http.StatusCreated {
					return fmt.Errorf("cannot apply: %s", answer)
				}
				return nil
			})
		}
		info, err := requestInfos.NewRequestInfo(pair[0].request(step{Do: "GET $url"}))
		kit.Must(t, err)
		covered.Insert(info.APIGroup + " " + info.Resource)
		pairs = append(pairs, pair)
	}
	for _, s := range load[[]script](t, "testdata/applies.yaml") {
		add(s, newSide(t, workspace, namespace, &s, constants).variables["$name"], "")
	}
	for i, s := range samples {
		if !s.SkipCommon && !strings.Contains(s.URL, ".test/") && !strings.HasSuffix(s.URL, "definitions") {
			add(s, fmt.Sprint("plain-", i), fmt.Sprintf(`"name": "plain-%d"`, i))
			add(s, fmt.Sprint("empty-", i),
				fmt.Sprintf(`"name": "empty-%d", "labels": {}, "annotations": {}, "finalizers": [], "ownerReferences": []`, i))
		}
	}
	awaitNextSecond()
	inKubernetes := 0
	for _, pair := range pairs {
		if drift := pair[0].drift(); drift != "" {
			t.Errorf("%s has drifted: %s\nIn Kubernetes: %s", pair[0].name, drift, pair[1].drift())
		} else if pair[1].drift() != "" {
			inKubernetes++
		}
	}
	t.Logf("applied %d manifests again; in Kubernetes, %d of them drift", len(pairs), inKubernetes)
	return covered
}
