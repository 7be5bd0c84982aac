package rights

import (
	_ "embed"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
)

// make generate copies these two into the chart.
var (
	//go:embed policy.yaml
	policyYAML string
	//go:embed roles.yaml
	rolesYAML string
)

// Account returns the name of the service account that Manifest makes.
func Account(agent string) string { return "coppice-agent-" + agent }

// Manifest returns an agent's admission policy, account and roles as YAML. Both names must be DNS labels.
// The policy comes first, so that the account never has its roles without it.
func Manifest(agent, namespace string) string {
	return strings.NewReplacer("${AGENT}", agent, "${NAMESPACE}", namespace).Replace(policyYAML + "---\n" + rolesYAML)
}

// limits are the policy's lists of what the generated roles may hold.
type limits struct{ verbs, closedGroups, closedCoreResources []string }

var policyLimits = sync.OnceValue(func() (l limits) {
	var policy admissionv1.ValidatingAdmissionPolicy
	utilruntime.Must(yaml.Unmarshal([]byte(policyYAML), &policy))
	lists := map[string]*[]string{"verbs": &l.verbs, "closedGroups": &l.closedGroups, "closedCoreResources": &l.closedCoreResources}
	for _, variable := range policy.Spec.Variables {
		if list := lists[variable.Name]; list != nil {
			utilruntime.Must(json.Unmarshal([]byte(variable.Expression), list))
		}
	}
	return l
})

// grantable reports whether the policy lets the agent's roles hold a need.
func (n Need) grantable() bool {
	l := policyLimits()
	switch {
	case strings.ContainsAny(n.Resource.String(), "*/"), n.Subresource != "" && n.Subresource != "status":
		return false
	case slices.Contains(l.closedGroups, n.Resource.Group):
		return false
	case n.Resource.Group == "" && slices.Contains(l.closedCoreResources, n.Resource.Resource):
		return false
	}
	return !slices.ContainsFunc(n.Verbs, func(verb string) bool { return !slices.Contains(l.verbs, verb) })
}

// IsPolicyRefusal reports a refusal by an agent's own policy, which is no verdict on the object. For a moment, it refuses a new namespace.
func IsPolicyRefusal(err error) bool {
	return apierrors.IsInvalid(err) && strings.Contains(err.Error(), "ValidatingAdmissionPolicy 'coppice-agent.")
}
