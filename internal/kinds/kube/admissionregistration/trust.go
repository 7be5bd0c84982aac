package admissionregistration

import (
	v1 "k8s.io/api/admissionregistration/v1"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

// markTrustedWebhooks records which configurations are an administrator's.
func (k *Kinds) markTrustedWebhooks() {
	writable := []string{egress.TrustAnnotation}
	kinds.SetAdmissionHooks(k.deps.Registry, k.MutatingWebhooks, admissionchain.Hooks[v1.MutatingWebhookConfiguration]{
		Writable: writable,
		Mutate: admissionchain.MarkTrustedWebhooks(func(c *v1.MutatingWebhookConfiguration) ([]v1.MutatingWebhook, []string) {
			return c.Webhooks, urlsOf(c.Webhooks, func(hook v1.MutatingWebhook) *string { return hook.ClientConfig.URL })
		}),
	})
	kinds.SetAdmissionHooks(k.deps.Registry, k.ValidatingWebhooks, admissionchain.Hooks[v1.ValidatingWebhookConfiguration]{
		Writable: writable,
		Mutate: admissionchain.MarkTrustedWebhooks(func(c *v1.ValidatingWebhookConfiguration) ([]v1.ValidatingWebhook, []string) {
			return c.Webhooks, urlsOf(c.Webhooks, func(hook v1.ValidatingWebhook) *string { return hook.ClientConfig.URL })
		}),
	})
}

func urlsOf[H any](hooks []H, urlOf func(H) *string) (urls []string) {
	for _, hook := range hooks {
		if url := urlOf(hook); url != nil {
			urls = append(urls, *url)
		}
	}
	return urls
}
