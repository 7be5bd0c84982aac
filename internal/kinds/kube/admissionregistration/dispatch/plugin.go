// Package dispatch runs the webhooks and admission policies that tenants
// configure, through the stock dispatchers. It has no informers: what a write
// needs comes from the store's cache, and is built there on first use.
package dispatch

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Plugin is both phases of configured admission. In each, policies run before webhooks.
// A consumer's policies mutate a bound object before its provider's do, and validate it after them.
type Plugin struct {
	env     *kinds.Env
	clients egress.Webhooks

	mutating, validating phase
	namespaces           *object.TypedStore[corev1.Namespace]
	namespaceView        *kv.KeyProjection[*corev1.Namespace]
	typeConverters       kv.Memo[managedfields.TypeConverter]
}

type phase struct{ policies, webhooks source }

// source returns what runs one sort of configuration, or nil if the write's owner has none.
type source func(*write) (step, error)

type step func() error

// Install adds the plugin to the admission chain. clients configures the calls to webhooks.
func Install(
	env *kinds.Env, configured *admissionregistration.Kinds, namespaces *object.TypedStore[corev1.Namespace], clients egress.Webhooks,
) {
	boundMetrics()
	p := &Plugin{
		env: env, clients: clients, namespaces: namespaces,
		namespaceView: object.Projection(namespaces, func(ns *corev1.Namespace) (*corev1.Namespace, error) { return ns, nil }),
		mutating:      phase{mutatingPolicies(configured), mutatingWebhooks(configured)},
		validating:    phase{validatingPolicies(configured), validatingWebhooks(configured)},
	}
	env.Admission.AddMutating(p)
	env.Admission.AddValidating(p)
}

// Handles implements admission.Interface.
func (*Plugin) Handles(admission.Operation) bool { return true }

// Admit implements admission.MutationInterface.
func (p *Plugin) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	w := p.newWrite(ctx, a, o)
	if err := w.mutateAsConsumer(); err != nil {
		return err
	}
	return w.mutate(p.mutating.policies, p.mutating.webhooks)
}

func (w *write) mutate(sources ...source) error {
	steps, err := w.plan(sources...)
	if err != nil || len(steps) == 0 {
		return err
	}
	before := w.protected()
	if err := w.run(steps); err != nil {
		return err
	}
	return w.requireUnchanged(before)
}

// Validate implements admission.ValidationInterface.
func (p *Plugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	w := p.newWrite(ctx, a, o)
	if err := w.validate(p.validating.policies); err != nil {
		return err
	}
	if consumer := w.asConsumer(); consumer != nil {
		if err := consumer.validate(p.validating.policies); err != nil {
			return err
		}
	}
	return w.validate(p.validating.webhooks)
}

func (w *write) validate(from source) error {
	steps, err := w.plan(from)
	if err != nil {
		return err
	}
	return w.run(steps)
}
