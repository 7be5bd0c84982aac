package dispatch

import (
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

// protected returns the parts of the object that a mutation must leave alone,
// by their names. Later checks take the object for the caller's own words, so
// a tenant's mutation would otherwise borrow the rights of a visitor.
func (w *write) protected() map[string]string {
	parts := map[string]string{}
	if u, ok := w.GetObject().(*unstructured.Unstructured); ok && w.entry.Group == apis.SchemeGroupVersion.Group &&
		w.entry.Names.Plural == "apibindings" {
		spec, _ := u.Object["spec"].(map[string]any)
		parts["spec.reference"] = fmt.Sprint(spec["reference"])
	}
	obj, ok := w.GetObject().(metav1.Object)
	if ok && userinfo.In(w.GetUserInfo(), userinfo.Masters, userinfo.Admins) {
		w.addConversionWebhook(obj, parts)
	}
	if !ok || !userinfo.IsSystem(w.GetUserInfo()) {
		return parts // the chain protects reserved metadata from everyone else
	}
	for what, entries := range map[string]map[string]string{"label": obj.GetLabels(), "annotation": obj.GetAnnotations()} {
		for key, value := range entries {
			if admissionchain.Reserved(key) {
				parts["the reserved "+what+" "+key] = value
			}
		}
	}
	for _, finalizer := range obj.GetFinalizers() {
		if admissionchain.Reserved(finalizer) {
			parts["the reserved finalizer "+finalizer] = ""
		}
	}
	return parts
}

// addConversionWebhook adds what an administrator's write vouches for.
func (w *write) addConversionWebhook(obj metav1.Object, parts map[string]string) {
	var url any
	switch typed := obj.(type) {
	case *crdtypes.CustomResourceDefinition:
		url = typed.Spec.WebhookURLs()
	case *unstructured.Unstructured:
		if w.entry.Group != apis.SchemeGroupVersion.Group || w.entry.Names.Plural != "apiresourceschemas" {
			return
		}
		url, _, _ = unstructured.NestedFieldNoCopy(typed.Object, "spec", "conversion", "webhook", "clientConfig", "url")
	default:
		return
	}
	parts["the URL of an administrator's conversion webhook"] = fmt.Sprint(url)
	parts["the reserved annotation "+egress.TrustAnnotation] = obj.GetAnnotations()[egress.TrustAnnotation]
}

func (w *write) requireUnchanged(before map[string]string) error {
	after := w.protected()
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))) {
		was, had := before[name]
		if is, has := after[name]; had != has || was != is {
			return admission.NewForbidden(w, fmt.Errorf("a mutating webhook or policy may not change %s", name))
		}
	}
	return nil
}
