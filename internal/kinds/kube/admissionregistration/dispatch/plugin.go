package dispatch

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects   *object.Store
	Placement placement.Placement
	Clusters  *directory.Directory
	Catalog   *catalog.Catalog
	// Authorizer runs the whole chain of authorization for the workspace in its context.
	Authorizer authorizer.Authorizer
}

// Plugin is both phases of configured admission. In each, policies run before webhooks.
// A consumer's policies mutate a bound object before its provider's do, and validate it after them.
type Plugin struct {
	deps    Deps
	clients egress.Webhooks

	mutating, validating phase
	namespaces           *object.TypedStore[corev1.Namespace]
	cachedNamespaces     *kv.KeyProjection[*corev1.Namespace]
	typeConverters       kv.Memo[managedfields.TypeConverter]
}

type phase struct{ policies, webhooks source }

// source returns what runs one sort of configuration, or nil if the write's owner has none.
type source func(*write) (step, error)

type step func() error

// New returns the plugin. The clients call the webhooks.
func New(
	deps Deps, configured *admissionregistration.Kinds, namespaces *object.TypedStore[corev1.Namespace], clients egress.Webhooks,
) *Plugin {
	boundMetrics()
	return &Plugin{
		deps: deps, clients: clients, namespaces: namespaces,
		cachedNamespaces: object.Projection(namespaces, func(ns *corev1.Namespace) (*corev1.Namespace, error) { return ns, nil }),
		mutating:         phase{mutatingPolicies(configured), mutatingWebhooks(configured)},
		validating:       phase{validatingPolicies(configured), validatingWebhooks(configured)},
	}
}

// Mutate is the mutating phase.
func (p *Plugin) Mutate(request *admissionchain.Write) error {
	w := p.newWrite(request)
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

// Validate is the validating phase.
func (p *Plugin) Validate(request *admissionchain.Write) error {
	w := p.newWrite(request)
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
