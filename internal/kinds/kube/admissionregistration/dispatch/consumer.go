package dispatch

import (
	"fmt"
	"maps"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// asConsumer returns the write as the policies of the object's own workspace see it.
// It is nil if those are the owner's anyway, or if the writer is the resource's provider.
func (w *write) asConsumer() *write {
	if !w.ofProvider() || w.byProvider {
		return nil
	}
	consumer := *w
	consumer.owner = w.cluster
	return &consumer
}

// ownRounds keeps a consumer's reinvocations apart from its provider's, whose policies may have the same names.
type ownRounds struct {
	admission.Attributes
	rounds admission.ReinvocationContext
}

func (o ownRounds) GetReinvocationContext() admission.ReinvocationContext { return o.rounds }

// mutateAsConsumer runs all rounds of the consumer's mutating policies before the provider's first, which so has the last word.
func (w *write) mutateAsConsumer() error {
	consumer := w.asConsumer()
	if consumer == nil || w.GetReinvocationContext().IsReinvoke() {
		return nil
	}
	policies := w.plugin.mutating.policies
	if steps, err := consumer.plan(policies); err != nil || len(steps) == 0 {
		return err
	}
	rounds := admission.NewAttributesRecord(nil, nil, w.GetKind(), "", "", w.GetResource(),
		"", w.GetOperation(), nil, false, nil).GetReinvocationContext()
	consumer.Attributes = ownRounds{w.Attributes, rounds}
	before := w.restricted()
	err := consumer.mutate(policies)
	if err == nil && rounds.ShouldReinvoke() {
		rounds.SetIsReinvoke()
		err = consumer.mutate(policies)
	}
	if err == nil && !reflect.DeepEqual(before, w.restricted()) {
		return admission.NewForbidden(w, fmt.Errorf("the provider of %s decides who may write them, so this workspace's mutating policies "+
			"may change only their labels and annotations, outside %s", w.entry.GroupResource(), ownDomain))
	}
	return err
}

// ownDomain starts the labels and annotations through which the server's admins give orders.
const ownDomain = "coppice.dev/"

// restricted returns a copy of what a consumer's mutation must leave alone, or nil. Where the provider
// limits who may write what, a mutation would otherwise borrow the rights of whoever writes next.
func (w *write) restricted() runtime.Object {
	if !w.entry.HasMaximalPolicy && w.entry.Group != tenancy.SchemeGroupVersion.Group {
		return nil
	}
	obj := w.GetObject().DeepCopyObject()
	u, ok := obj.(*unstructured.Unstructured)
	if !ok { // a Scale
		obj.GetObjectKind().SetGroupVersionKind(w.GetKind())
		return obj
	}
	orders := func(all map[string]string) map[string]string {
		maps.DeleteFunc(all, func(key, _ string) bool { return !strings.HasPrefix(key, ownDomain) })
		if len(all) == 0 {
			return nil
		}
		return all
	}
	u.SetLabels(orders(u.GetLabels()))
	u.SetAnnotations(orders(u.GetAnnotations()))
	return u
}
