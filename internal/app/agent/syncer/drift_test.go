package syncer

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields/managedfieldstest"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestDrift has Kubernetes' own field manager record the agent's apply, and then another's update.
func TestDrift(t *testing.T) {
	const applied = `{nodeSelector: {disk: fast}, securityContext: {}, tolerations: [{key: a}],
	  containers: [{name: a, image: one, args: [x], ports: [{containerPort: 80}], env: [{name: A, value: "1"}, {name: B}]}]}`
	pod := func(spec string) *unstructured.Unstructured {
		u := &unstructured.Unstructured{}
		kit.Must(t, u.UnmarshalJSON(kit.JSON(t, "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {team: a}}, spec: "+spec+"}")))
		return u
	}
	container := func(spec map[string]any) map[string]any { return spec["containers"].([]any)[0].(map[string]any) }
	for name, c := range map[string]struct {
		edit    func(spec map[string]any)
		drifted bool
	}{
		"nothing":         {func(map[string]any) {}, false},
		"a further field": {func(spec map[string]any) { container(spec)["workingDir"] = "/" }, false},
		"a sidecar": {func(spec map[string]any) {
			spec["containers"] = append(spec["containers"].([]any), map[string]any{"name": "b"})
		}, false},
		"a value":            {func(spec map[string]any) { container(spec)["image"] = "two" }, true},
		"a removed field":    {func(spec map[string]any) { delete(container(spec), "image") }, true},
		"a removed item":     {func(spec map[string]any) { container(spec)["env"] = container(spec)["env"].([]any)[:1] }, true},
		"a removed list":     {func(spec map[string]any) { delete(container(spec), "ports") }, true},
		"an atomic list":     {func(spec map[string]any) { container(spec)["args"] = []any{"x", "y"} }, true},
		"an atomic map":      {func(spec map[string]any) { spec["nodeSelector"].(map[string]any)["zone"] = "b" }, true},
		"in an atomic value": {func(spec map[string]any) { spec["tolerations"].([]any)[0].(map[string]any)["value"] = "b" }, true},
	} {
		manager := managedfieldstest.NewTestFieldManager(applyconfigurations.NewTypeConverter(scheme.Scheme),
			schema.GroupVersionKind{Version: "v1", Kind: "Pod"})
		kit.Must(t, manager.Apply(pod(applied), fieldManager, true))
		edited := manager.Live().DeepCopyObject().(*unstructured.Unstructured)
		c.edit(edited.Object["spec"].(map[string]any))
		kit.Must(t, manager.Update(edited, "someone"))
		if got := hasDrifted(pod(applied), manager.Live().(*unstructured.Unstructured)); got != c.drifted {
			t.Errorf("%s: drifted is %t", name, got)
		}
	}
}
