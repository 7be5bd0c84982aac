package terraform

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// twins is a project that manages the same objects in a workspace with CRDs, and in one with a binding.
type twins struct {
	*project
	crd, bound space
	samples    map[string]sample
}

func (tw *twins) setRound(round int) {
	tw.samples = samplesOf(readShapes(tw.t, "shapes.yaml", round))
	tw.set("samples", tw.samples)
}

// compare demands that a map by "crd" and "bound" says the same of count samples in both, but for the workspace's id.
func (tw *twins) compare(what string, count int, byRoute map[string]map[string]any) {
	tw.t.Helper()
	neutral := func(route string, ws space) map[string]any {
		return fromJSON[map[string]any](tw.t, []byte(strings.ReplaceAll(string(toJSON(tw.t, byRoute[route])), ws.ID, "ID")))
	}
	crd, bound := neutral("crd", tw.crd), neutral("bound", tw.bound)
	if len(crd) != count {
		tw.t.Fatalf("%s has %d of the %d samples", what, len(crd), count)
	}
	if diff := cmp.Diff(crd, bound); diff != "" {
		tw.t.Fatalf("%s differs (-CRD +binding):\n%s", what, diff)
	}
}

// plan compares the plans, and demands each sample's actions.
func (tw *twins) plan(step string, actions func(sample) string, flags ...string) {
	tw.t.Helper()
	tw.run(append([]string{"plan", "-out=plan"}, flags...)...)
	plan := fromJSON[struct {
		Changes []struct {
			Mode, Name, Index string
			Change            json.RawMessage
		} `json:"resource_changes"`
	}](tw.t, []byte(tw.run("show", "-json", "plan")))
	changes := map[string]map[string]any{"crd": {}, "bound": {}}
	for _, resource := range plan.Changes {
		if resource.Mode != "managed" {
			continue
		}
		changes[resource.Name][resource.Index] = resource.Change
		got := strings.Join(fromJSON[struct{ Actions []string }](tw.t, resource.Change).Actions, " ")
		if want := actions(tw.samples[resource.Index]); got != want {
			tw.t.Errorf("%s: %s[%s] would %q, want %q: %s", step, resource.Name, resource.Index, got, want, resource.Change)
		}
	}
	tw.compare("the plan of the "+step, len(tw.samples), changes)
}

// planAndApply also compares the states.
func (tw *twins) planAndApply(step string, actions func(sample) string, flags ...string) {
	tw.t.Helper()
	tw.plan(step, actions, flags...)
	tw.run("apply", "plan")
	tw.compare("the state after the "+step, len(tw.samples), tw.state("kubernetes_manifest"))
}

// state returns the attributes of one type of resource. The file, unlike "show -json", also has their types.
func (tw *twins) state(resourceType string) map[string]map[string]any {
	tw.t.Helper()
	content, err := os.ReadFile(filepath.Join(tw.directory, "terraform.tfstate"))
	kit.Must(tw.t, err)
	found := map[string]map[string]any{"crd": {}, "bound": {}}
	for _, resource := range fromJSON[struct {
		Resources []struct {
			Type, Name string
			Instances  []struct {
				Key        string `json:"index_key"`
				Attributes map[string]any
			}
		}
	}](tw.t, content).Resources {
		for _, instance := range resource.Instances {
			if resource.Type == resourceType {
				found[resource.Name][instance.Key] = instance.Attributes
			}
		}
	}
	return found
}

func (tw *twins) uids() map[string]string {
	uids := map[string]string{}
	for name, s := range tw.samples {
		if !s.replaced {
			uids[name] = tw.bound.Get(s.url).OK().Field(".metadata.uid")
		}
	}
	return uids
}

// compareData allows the one intended difference: a bound kind's metadata is always ObjectMeta, and a CRD's only what it declares.
func (tw *twins) compareData(dataSource string, count int, objectOf func(attributes map[string]any) any) {
	tw.t.Helper()
	uids, state := tw.uids(), tw.state(dataSource)
	for route, instances := range state {
		for name, attributes := range instances {
			obj := objectOf(attributes.(map[string]any)).(map[string]any)
			if metadata, _ := obj["metadata"].(map[string]any); route == "bound" && uids[name] != "" &&
				(metadata["uid"] != uids[name] || obj["kind"] == nil) {
				tw.t.Errorf("%s of %s lacks its kind or metadata: %v", dataSource, name, obj)
			}
			maps.DeleteFunc(obj, func(key string, _ any) bool { return key == "apiVersion" || key == "kind" || key == "metadata" })
			instances[name] = obj
		}
	}
	tw.compare(dataSource, count, state)
}

func typedValue(attribute any) any { return attribute.(map[string]any)["value"] }

func changed(s sample) string {
	if s.replaced {
		return "delete create"
	}
	return "update"
}

func settled(s sample) string {
	if s.restless {
		return "update"
	}
	return "no-op"
}

// skipRefresh saves seconds, since the provider allows itself five requests in each.
const skipRefresh = "-refresh=false"

func TestTerraformTreatsBoundKindsLikeCRDs(t *testing.T) {
	t.Parallel()
	// Both runs mostly wait for the provider's rate limit, so they share one of the slots of parallel tests.
	var runs sync.WaitGroup
	for _, tools := range []toolchain{tofu, olderTerraform} {
		runs.Go(func() { t.Run(tools.String(), func(t *testing.T) { testParity(t, tools) }) })
	}
	runs.Wait()
}

func testParity(t *testing.T, tools toolchain) {
	tw := &twins{project: tools.open(t, "testdata/parity"), crd: newSpace(t), bound: newSpace(t)}
	shapes := readShapes(t, "shapes.yaml", 0)
	installAsCRDs(t, tw.crd, shapes)
	installByBinding(t, tw.bound, shapes)
	tw.bound.Get(kit.CRDs).Has(kit.Names, "")
	tw.set("kubeconfigs", map[string]string{
		"crd": coppicetest.Kubeconfig(t, tw.crd.Client.Config), "bound": coppicetest.Kubeconfig(t, tw.bound.Client.Config),
	})

	tw.setRound(1)
	tw.planAndApply("creation", func(sample) string { return "create" })
	tw.plan("second run", settled)

	uids := tw.uids()
	tw.setRound(2)
	tw.planAndApply("update", changed, skipRefresh)
	if diff := cmp.Diff(uids, tw.uids()); diff != "" {
		t.Errorf("objects were replaced:\n%s", diff)
	}

	// The same manager, so that the repair needs no force.
	drifted := tw.samples["Scalar-set"].url
	for _, ws := range []space{tw.crd, tw.bound} {
		ws.Do(http.MethodPatch, drifted+"?fieldManager=Terraform", "application/apply-patch+yaml",
			`{apiVersion: example.io/v1, kind: Scalar, metadata: {name: set}, spec: {count: 99}}`).OK()
	}
	names := slices.Sorted(maps.Keys(tw.samples))
	fullest := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasSuffix(name, "-set") })
	tw.set("read", fullest)
	tw.planAndApply("repair", func(s sample) string {
		if s.url == drifted {
			return "update"
		}
		return settled(s)
	})
	tw.bound.Get(drifted).Has(".spec.count", "7")
	tw.compareData("kubernetes_resource", len(fullest), func(attributes map[string]any) any { return typedValue(attributes["object"]) })
	tw.compareData("kubernetes_resources", len(fullest), func(attributes map[string]any) any {
		return typedValue(attributes["objects"]).([]any)[0]
	})

	kit.Must(t, os.Remove(filepath.Join(tw.directory, "terraform.tfstate")))
	tw.set("read", []string{})
	tw.set("imported", names)
	// The state of an import has no manifest yet.
	tw.planAndApply("import", changed)

	tw.run("destroy", "-auto-approve", skipRefresh)
	for _, s := range tw.samples {
		tw.bound.Get(s.url).Want(http.StatusNotFound)
	}
}
