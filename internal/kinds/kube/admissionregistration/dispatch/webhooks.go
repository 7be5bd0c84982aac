package dispatch

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/namespace"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// About the heap that an upstream plugin takes once it has been called.
const pluginBytes, bytesPerWebhook, bytesPerConfigurationByte = 450 << 10, 32 << 10, 6

// webhookKind runs the configurations of type C, whose webhooks are Hs.
//
// An upstream plugin has one namespace lister, and cannot tell it whose request it
// is serving. So namespace selectors are decided here, and a plugin is built
// for the webhooks that remain. It is found by their content, and thus serves
// all consumers of a provider, and all tenants that installed the same chart.
type webhookKind[C, H any] struct {
	table    *object.TypedStore[C]
	webhooks func(*C) []H
	access   func(uid, configuration string, hook *H) webhook.WebhookAccessor
	// configuration makes one of the webhooks, and anyNamespace clears one's namespace selector.
	configuration func(metav1.ObjectMeta, []H) runtime.Object
	anyNamespace  func(*H)
	newPlugin     func() (*generic.Webhook, error)

	projection *kv.PrefixProjection[*webhookSet[H]]
	plugins    kv.Memo[*generic.Webhook]
}

// webhookSet is the webhooks of one workspace, in the order of their configurations.
type webhookSet[H any] struct {
	hooks     []H
	accessors []webhook.WebhookAccessor
	// trustedURLs are those of administrators' configurations, and otherURLs the rest.
	trustedURLs, otherURLs []string
	hash                   string
	size                   int
	// asks is set if a match condition may use the authorizer, which ties a plugin to one workspace.
	asks bool
}

func mutatingWebhooks(configured *admissionregistration.Kinds) source {
	return (&webhookKind[v1.MutatingWebhookConfiguration, v1.MutatingWebhook]{
		table:    configured.MutatingWebhooks,
		webhooks: func(c *v1.MutatingWebhookConfiguration) []v1.MutatingWebhook { return c.Webhooks },
		access:   webhook.NewMutatingWebhookAccessor,
		configuration: func(meta metav1.ObjectMeta, hooks []v1.MutatingWebhook) runtime.Object {
			return &v1.MutatingWebhookConfiguration{ObjectMeta: meta, Webhooks: hooks}
		},
		anyNamespace: func(hook *v1.MutatingWebhook) { hook.NamespaceSelector = &metav1.LabelSelector{} },
		newPlugin: func() (*generic.Webhook, error) {
			plugin, err := mutating.NewMutatingWebhook(nil)
			if err != nil {
				return nil, err
			}
			return plugin.Webhook, nil
		},
	}).source()
}

func validatingWebhooks(configured *admissionregistration.Kinds) source {
	return (&webhookKind[v1.ValidatingWebhookConfiguration, v1.ValidatingWebhook]{
		table:    configured.ValidatingWebhooks,
		webhooks: func(c *v1.ValidatingWebhookConfiguration) []v1.ValidatingWebhook { return c.Webhooks },
		access:   webhook.NewValidatingWebhookAccessor,
		configuration: func(meta metav1.ObjectMeta, hooks []v1.ValidatingWebhook) runtime.Object {
			return &v1.ValidatingWebhookConfiguration{ObjectMeta: meta, Webhooks: hooks}
		},
		anyNamespace: func(hook *v1.ValidatingWebhook) { hook.NamespaceSelector = &metav1.LabelSelector{} },
		newPlugin: func() (*generic.Webhook, error) {
			plugin, err := validating.NewValidatingAdmissionWebhook(nil)
			if err != nil {
				return nil, err
			}
			return plugin.Webhook, nil
		},
	}).source()
}

func (k *webhookKind[C, H]) source() source {
	k.projection = object.ListProjection(k.table, k.collect)
	return func(w *write) (step, error) {
		set, err := k.projection.Get(w.reader, k.table.Resource.In(w.owner, ""))
		if err != nil || set == nil {
			return nil, err
		}
		return func() error { return k.dispatch(w, set) }, nil
	}
}

// collect returns nil if there are no webhooks.
func (k *webhookKind[C, H]) collect(configurations []*C) (*webhookSet[H], error) {
	set := &webhookSet[H]{}
	var content strings.Builder
	for _, configuration := range configurations {
		name, hooks := any(configuration).(metav1.Object).GetName(), k.webhooks(configuration)
		encoded, err := json.Marshal(hooks)
		if err != nil {
			return nil, err
		}
		trusted := egress.Trusted(any(configuration).(metav1.Object).GetAnnotations())
		fmt.Fprintf(&content, "%q%t%s", name, trusted, encoded)
		for i := range hooks {
			accessor := k.access("", name, &hooks[i])
			set.hooks, set.accessors = append(set.hooks, hooks[i]), append(set.accessors, accessor)
			set.size += bytesPerWebhook
			if url := accessor.GetClientConfig().URL; url != nil && trusted {
				set.trustedURLs = append(set.trustedURLs, *url)
			} else if url != nil {
				set.otherURLs = append(set.otherURLs, *url)
			}
			for _, condition := range accessor.GetMatchConditions() {
				set.size += expressionBytes(condition.Expression)
				set.asks = set.asks || strings.Contains(condition.Expression, "authorizer")
			}
		}
	}
	if len(set.hooks) == 0 {
		return nil, nil
	}
	set.hash, set.size = kv.Hash(content.String()), set.size+pluginBytes+bytesPerConfigurationByte*content.Len()
	return set, nil
}

// What becomes of each webhook of a set in one plugin.
const (
	leftOut  = '-'
	selected = '+'
	// selfSelecting keeps its selector, which then looks at the object itself: a Namespace, whose labels mutations may change.
	selfSelecting = '?'
)

func (k *webhookKind[C, H]) dispatch(w *write, set *webhookSet[H]) error {
	choice, err := w.selectByNamespace(set.accessors)
	if err != nil || !slices.ContainsFunc(choice, func(c byte) bool { return c != leftOut }) {
		return err
	}
	key := set.hash + string(choice)
	if set.asks {
		key += "/" + string(w.cluster) + "/" + string(w.owner)
	}
	plugin, err := k.plugins.Get(w.reader, key, func(*kv.Reader) (*generic.Webhook, int, error) {
		plugin, err := k.build(w, set, choice)
		return plugin, set.size, err
	})
	if err != nil {
		return err
	}
	defer accounting.From(w.ctx).Ticket.ResumeAfterCalls(w.ctx)
	return plugin.Dispatch(w.ctx, w.Attributes, w.interfaces)
}

func (w *write) selectByNamespace(hooks []webhook.WebhookAccessor) ([]byte, error) {
	ofNamespace := w.GetResource().Resource == "namespaces" && w.GetSubresource() == "" && w.GetOperation() != admission.Delete
	matcher := namespace.Matcher{NamespaceLister: namespaceLister{w}, Client: missClient{}}
	choice := slices.Repeat([]byte{selfSelecting}, len(hooks))
	if ofNamespace {
		return choice, nil
	}
	for i, hook := range hooks {
		matches, err := matcher.MatchNamespaceSelector(hook, w.Attributes)
		if err != nil {
			return nil, err
		}
		choice[i] = leftOut
		if matches {
			choice[i] = selected
		}
	}
	return choice, nil
}

func (k *webhookKind[C, H]) build(w *write, set *webhookSet[H], choice []byte) (*generic.Webhook, error) {
	chosen := map[string][]H{}
	for i, hook := range set.hooks {
		if choice[i] == selected {
			k.anyNamespace(&hook)
		}
		if name := set.accessors[i].GetConfigurationName(); choice[i] != leftOut {
			chosen[name] = append(chosen[name], hook)
		}
	}
	var configurations []runtime.Object
	for name, hooks := range chosen {
		configurations = append(configurations, k.configuration(metav1.ObjectMeta{Name: name}, hooks))
	}
	factory, err := newFixedFactory(configurations)
	if err != nil {
		return nil, err
	}
	plugin, err := k.newPlugin()
	if err != nil {
		return nil, err
	}
	plugin.SetExternalKubeClientSet(missClient{})
	plugin.SetExternalKubeInformerFactory(factory)
	plugin.SetAuthenticationInfoResolverWrapper(w.plugin.clients.For(set.trustedURLs, set.otherURLs))
	plugin.SetServiceResolver(egress.NoServices{})
	if set.asks {
		plugin.SetUnconditionalAuthorizer(w.authorizer())
	}
	return plugin, plugin.ValidateInitialization()
}
