// Package confine keeps a tenant's workloads from taking the cluster that they run on. It sends no requests.
//
// Start with Terms.Shape in confine.go, which makes an object fit to be copied or refuses it. namespace.go has what each
// tenant's namespace gets.
package confine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
)

// NotAllowed is the reason of the Problem of an object that asks for more than the provider has consented to.
const NotAllowed = "NotAllowed"

// OwnerLabel is on each pod, with the UID of the original that it runs for.
const OwnerLabel = v1alpha1.Domain + "/workload"

// Terms are those on which a target runs workloads.
type Terms struct {
	Allow workload.Consent
	Quota corev1.ResourceList
}

// review gathers all that is wrong with one object, so that its tenant hears of it at once.
type review struct {
	workload.Consent
	workspace string
	refusals  []string
}

// need notes a wish that lacks the provider's consent, and the field of the SyncTarget that would give it.
func (r *review) need(allowed bool, field, format string, args ...any) {
	if !allowed {
		r.refuse("%s needs the provider's consent (allow.%s)", fmt.Sprintf(format, args...), field)
	}
}

func (r *review) refuse(format string, args ...any) {
	r.refusals = append(r.refusals, fmt.Sprintf(format, args...))
}

// Shape returns what the copy of a workspace's object is to be, or a Problem. It does not modify the original.
func (t Terms) Shape(
	resource schema.GroupResource, workspace string, original *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	r, shaped := &review{Consent: t.Allow, workspace: workspace}, original.DeepCopy()
	var err error
	switch path := stock.PodTemplatePath(resource); {
	case path != nil:
		err = r.withPods(shaped, path)
	case resource == stock.Services:
		err = check(shaped, r.service)
		// The addresses are the cluster's to give.
		if address, _, _ := unstructured.NestedString(shaped.Object, "spec", "clusterIP"); address != corev1.ClusterIPNone {
			unstructured.RemoveNestedField(shaped.Object, "spec", "clusterIP")
		}
		unstructured.RemoveNestedField(shaped.Object, "spec", "clusterIPs")
	case resource == stock.Ingresses:
		err = check(shaped, r.ingress)
	case resource == stock.Claims:
		err = check(shaped, func(claim *corev1.PersistentVolumeClaim) { r.claim(&claim.Spec) })
	default:
		return shaped, nil // a kind that the provider has added
	}
	if err != nil {
		r.refuse("it is no valid %s: %v", original.GetKind(), err)
	}
	if len(r.refusals) > 0 {
		return nil, fault.Problemf(NotAllowed, "%s", strings.Join(r.refusals, "; "))
	}
	annotations := shaped.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !r.travels(key) })
	shaped.SetAnnotations(annotations)
	return shaped, nil
}

func check[T any](object *unstructured.Unstructured, look func(*T)) error {
	typed := new(T)
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed)
	if err == nil {
		look(typed)
	}
	return err
}

// travels reports an annotation that a copy gets. A cluster's controllers take orders from those, so the provider chooses them.
func (r *review) travels(key string) bool { return hasPrefix(key, r.Annotations...) }

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func (r *review) claim(spec *corev1.PersistentVolumeClaimSpec) {
	if spec.VolumeName != "" {
		r.refuse("a claim cannot name its volume: leave volumeName out")
	}
	if spec.DataSourceRef != nil && spec.DataSourceRef.Namespace != nil {
		r.refuse("a claim's data source cannot name a namespace")
	}
}
