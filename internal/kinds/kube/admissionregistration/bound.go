package admissionregistration

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// warnOfBoundKinds tells the author of webhooks which of the resources that they name will never reach them.
func warnOfBoundKinds[H any](
	ctx context.Context, deps Deps, hooks []H, access func(uid, configuration string, hook *H) webhook.WebhookAccessor,
) (warnings []string) {
	here := logicalcluster.From(ctx)
	entries, err := deps.Catalog.List(deps.Objects.DB.Read(ctx), here)
	if err != nil {
		return []string{"could not check whether the webhooks name bound resources: " + object.APIError(err).Error()}
	}
	for i := range hooks {
		hook := access("", "", &hooks[i])
		var bound []string
		for _, entry := range entries {
			if entry.Provider != "" && entry.Provider != here &&
				slices.ContainsFunc(hook.GetRules(), func(rule v1.RuleWithOperations) bool { return names(rule.Rule, entry) }) {
				bound = append(bound, entry.GroupResource().String())
			}
		}
		if len(bound) > 0 {
			warnings = append(warnings,
				fmt.Sprintf("webhook %q will not be called for %s: "+
					"only its provider's webhooks see a bound resource. Use an admission policy",
					hook.GetName(), strings.Join(bound, ", ")))
		}
	}
	return warnings
}

// names reports whether a rule covers a resource, and spells out its group or its plural.
func names(rule v1.Rule, entry *catalog.Entry) bool {
	byGroup := slices.Contains(rule.APIGroups, entry.Group)
	if !byGroup && !slices.Contains(rule.APIGroups, wildcard) {
		return false
	}
	return slices.ContainsFunc(rule.Resources, func(pattern string) bool {
		plural, _, _ := strings.Cut(pattern, "/")
		return plural == entry.Names.Plural || (byGroup && plural == wildcard)
	})
}
