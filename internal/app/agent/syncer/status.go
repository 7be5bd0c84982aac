package syncer

import (
	"context"
	"strconv"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"

	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// statusMove takes the status of one object to its counterpart.
type statusMove struct {
	mutations rules.Mutations
	from, to  *unstructured.Unstructured
	// generation is that of to which the present spec of from stands for.
	generation int64
	// subresource is set if to has one for its status.
	subresource bool
}

func (p *pass) statusOf(original, copied *unstructured.Unstructured) statusMove {
	// If someone has spoilt the annotation, 0 claims nothing.
	generation, _ := strconv.ParseInt(copied.GetAnnotations()[v1alpha1.GenerationAnnotation], 10, 64)
	return statusMove{p.kind.Rules.Status, copied, original, min(generation, original.GetGeneration()), p.kind.Exported.HasStatus}
}

func (p *pass) bringStatus(ctx context.Context, original, copied *unstructured.Unstructured) error {
	if p.leavesStatus {
		return nil
	}
	return refusal("the workspace refuses the object's status", p.statusOf(original, copied).write(ctx, p.originals()))
}

// result returns a copy of to with the new status.
func (m statusMove) result() (*unstructured.Unstructured, error) {
	next := m.to.DeepCopy()
	delete(next.Object, "status")
	if m.from.Object["status"] == nil {
		return next, nil
	}
	mutated, err := m.mutations.Apply(m.from, m.to)
	if err != nil {
		return nil, err
	}
	if status := mutated.Object["status"]; status != nil {
		m.translate(status, m.to.Object["status"])
		next.Object["status"] = status
	}
	return next, nil
}

// translate rewrites each observedGeneration, those of conditions too. One that is out of date stays so, and says no more than before.
func (m statusMove) translate(status, before any) {
	switch status := status.(type) {
	case map[string]any:
		before, _ := before.(map[string]any)
		for name, value := range status {
			observed, isNumber := value.(int64)
			earlier, _ := before[name].(int64)
			switch {
			case name != "observedGeneration" || !isNumber:
				m.translate(value, before[name])
			case observed >= m.from.GetGeneration():
				status[name] = m.generation
			case observed > 0:
				status[name] = max(0, min(earlier, m.generation-1))
			}
		}
	case []any:
		before, _ := before.([]any)
		for i, item := range status {
			var earlier any
			if i < len(before) {
				earlier = before[i]
			}
			m.translate(item, earlier)
		}
	}
}

// write sends no request if the status is there already.
func (m statusMove) write(ctx context.Context, objects dynamic.ResourceInterface) error {
	next, err := m.result()
	if err != nil || equality.Semantic.DeepEqual(next.Object["status"], m.to.Object["status"]) {
		return err
	}
	var subresources []string
	if m.subresource {
		subresources = []string{"status"}
	} else if m.generation == m.to.GetGeneration() {
		m.generation++ // without the subresource, this very write starts a new generation
		if next, err = m.result(); err != nil {
			return err
		}
	}
	status := operation{"add", "/status", next.Object["status"]}
	if status.Value == nil {
		status.Op = "remove"
	}
	patch, err := json.Marshal([]operation{{"replace", "/metadata/resourceVersion", m.to.GetResourceVersion()}, status})
	if err == nil {
		_, err = objects.Patch(ctx, m.to.GetName(), types.JSONPatchType, patch,
			metav1.PatchOptions{FieldManager: fieldManager}, subresources...)
	}
	return err
}

// operation is one step of a JSON patch, which unlike a merge patch replaces the status as a whole.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}
