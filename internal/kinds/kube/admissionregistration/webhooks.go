package admissionregistration

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

const defaultTimeoutSeconds, maxTimeoutSeconds = 10, 30

var (
	reviewVersions = []string{"v1", "v1beta1"}
	webhooksColumn = column("Webhooks", "integer", "Webhooks indicates the number of webhooks registered in this configuration")
)

func (k *Kinds) serveMutatingWebhooks() error {
	type configuration = v1.MutatingWebhookConfiguration
	return serve(k.deps, "mutatingwebhookconfiguration", func(c *configuration) []v1.MutatingWebhook { return c.Webhooks },
		builtin.Kind[configuration]{
			List:  &v1.MutatingWebhookConfigurationList{},
			Store: k.MutatingWebhooks,
			Default: func(c *configuration) {
				for i := range c.Webhooks {
					hook := &c.Webhooks[i]
					defaultSelectors(&hook.MatchPolicy, &hook.NamespaceSelector, &hook.ObjectSelector)
					defaultCall(&hook.FailurePolicy, &hook.TimeoutSeconds, hook.ClientConfig.Service, hook.Rules)
					setDefault(&hook.ReinvocationPolicy, v1.NeverReinvocationPolicy)
				}
			},
			Behaviour: builtin.Behaviour[configuration]{Validate: func(_ context.Context, next, _ *configuration) field.ErrorList {
				return validateWebhooks(next.Webhooks, webhook.NewMutatingWebhookAccessor)
			}, Warnings: func(ctx context.Context, next, _ *configuration) []string {
				return warnOfBoundKinds(ctx, k.deps, next.Webhooks, webhook.NewMutatingWebhookAccessor)
			}},
			Columns: []metav1.TableColumnDefinition{webhooksColumn},
			Cells:   func(c *configuration) []any { return []any{int64(len(c.Webhooks))} },
		})
}

func (k *Kinds) serveValidatingWebhooks() error {
	type configuration = v1.ValidatingWebhookConfiguration
	return serve(k.deps, "validatingwebhookconfiguration",
		func(c *configuration) []v1.ValidatingWebhook { return c.Webhooks }, builtin.Kind[configuration]{
			List:  &v1.ValidatingWebhookConfigurationList{},
			Store: k.ValidatingWebhooks,
			Default: func(c *configuration) {
				for i := range c.Webhooks {
					hook := &c.Webhooks[i]
					defaultSelectors(&hook.MatchPolicy, &hook.NamespaceSelector, &hook.ObjectSelector)
					defaultCall(&hook.FailurePolicy, &hook.TimeoutSeconds, hook.ClientConfig.Service, hook.Rules)
				}
			},
			Behaviour: builtin.Behaviour[configuration]{Validate: func(_ context.Context, next, _ *configuration) field.ErrorList {
				return validateWebhooks(next.Webhooks, webhook.NewValidatingWebhookAccessor)
			}, Warnings: func(ctx context.Context, next, _ *configuration) []string {
				return warnOfBoundKinds(ctx, k.deps, next.Webhooks, webhook.NewValidatingWebhookAccessor)
			}},
			Columns: []metav1.TableColumnDefinition{webhooksColumn},
			Cells:   func(c *configuration) []any { return []any{int64(len(c.Webhooks))} },
		})
}

func defaultCall(
	failurePolicy **v1.FailurePolicyType, timeoutSeconds **int32, service *v1.ServiceReference, rules []v1.RuleWithOperations,
) {
	setDefault(failurePolicy, v1.Fail)
	setDefault(timeoutSeconds, defaultTimeoutSeconds)
	if service != nil {
		setDefault(&service.Port, 443)
	}
	for i := range rules {
		setDefault(&rules[i].Scope, v1.AllScopes)
	}
}

// maxWebhooks bounds those of one configuration, since each gets a client of its own.
const maxWebhooks = 1000

func validateWebhooks[H any](hooks []H, access func(uid, configuration string, hook *H) webhook.WebhookAccessor) (errs field.ErrorList) {
	if len(hooks) > maxWebhooks {
		return field.ErrorList{field.TooMany(field.NewPath("webhooks"), len(hooks), maxWebhooks)}
	}
	names, cel := unique{}, newExpressions(nil)
	for i := range hooks {
		path, hook := field.NewPath("webhooks").Index(i), access("", "", &hooks[i])
		errs = append(errs, validateWebhook(path, cel, hook)...)
		if hook.GetName() != "" {
			errs = append(errs, names.add(path.Child("name"), hook.GetName())...)
		}
	}
	return errs
}

func validateWebhook(path *field.Path, cel *expressions, hook webhook.WebhookAccessor) field.ErrorList {
	errs := validation.IsFullyQualifiedName(path.Child("name"), hook.GetName())
	for i, rule := range hook.GetRules() {
		errs = append(errs, validateRule(path.Child("rules").Index(i), rule)...)
	}
	errs = slices.Concat(errs, validateFailurePolicy(path, hook.GetFailurePolicy()), validateMatchPolicy(path, hook.GetMatchPolicy()))
	if hook.GetSideEffects() == nil {
		errs = append(errs, field.Required(path.Child("sideEffects"), "must specify one of None, NoneOnDryRun"))
	}
	errs = append(errs, oneOf(path.Child("sideEffects"), hook.GetSideEffects(), v1.SideEffectClassNone, v1.SideEffectClassNoneOnDryRun)...)
	if seconds := *hook.GetTimeoutSeconds(); seconds < 1 || seconds > maxTimeoutSeconds {
		errs = append(errs, field.Invalid(path.Child("timeoutSeconds"), seconds, "the timeout value must be between 1 and 30 seconds"))
	}
	errs = append(errs, validateSelector(path.Child("namespaceSelector"), hook.GetNamespaceSelector())...)
	errs = append(errs, validateSelector(path.Child("objectSelector"), hook.GetObjectSelector())...)
	if mutating, ok := hook.GetMutatingWebhook(); ok {
		errs = append(errs, validateReinvocationPolicy(path, mutating.ReinvocationPolicy)...)
	}
	errs = append(errs, validateClientConfig(path.Child("clientConfig"), hook.GetClientConfig())...)
	if conditions := hook.GetMatchConditions(); len(conditions) > 0 {
		errs = append(errs, cel.checkMatchConditions(path, conditions)...)
	}
	return append(errs, validateReviewVersions(path.Child("admissionReviewVersions"), hook.GetAdmissionReviewVersions())...)
}

func validateClientConfig(path *field.Path, config v1.WebhookClientConfig) field.ErrorList {
	const httpsOnly = true
	switch service := config.Service; {
	case (config.URL == nil) == (service == nil):
		return required(path, "exactly one of url or service is required")
	case service == nil:
		return webhookutil.ValidateWebhookURL(path.Child("url"), *config.URL, httpsOnly)
	default:
		// Kubernetes swaps the name and the namespace here, and so reports each under the other's path.
		return webhookutil.ValidateWebhookService(path.Child("service"), service.Name, service.Namespace, service.Path, *service.Port)
	}
}

func validateReviewVersions(path *field.Path, versions []string) (errs field.ErrorList) {
	known := strings.Join(reviewVersions, ", ")
	if len(versions) == 0 {
		return required(path, "must specify one of "+known)
	}
	seen := unique{}
	for i, version := range versions {
		if seen.add(path, version) != nil {
			errs = append(errs, field.Invalid(path.Index(i), version, "duplicate version"))
		} else {
			errs = append(errs, invalid(path.Index(i), version, validation.IsDNS1035Label(version))...)
		}
	}
	if !slices.ContainsFunc(reviewVersions, func(version string) bool { return seen[version] }) {
		errs = append(errs, field.Invalid(path, versions, "must include at least one of "+known))
	}
	return errs
}
