package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

const aggregatedDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

var rulesReviews = client.Resource[authorizationv1.SelfSubjectRulesReview](
	authorizationv1.SchemeGroupVersion.WithResource("selfsubjectrulesreviews"))

type kindGroup struct {
	Name  string
	Kinds []kindLink
}

type kindLink struct {
	Kind, Version, URL string
	Internal           bool
}

type kindsBody struct {
	// Added are the groups of the workspace's own and bound APIs.
	Added, BuiltIn []kindGroup
	// Hidden counts the internal kinds that are left out.
	Hidden            int
	Internal          bool
	Namespace, Toggle string
}

func (v *visit) showKinds() error {
	body := kindsBody{Internal: v.param("internal") == "true", Namespace: v.param("namespace")}
	body.Toggle = withQuery(workspaceURL(v.path, "kinds"), "namespace", body.Namespace, "internal", strconv.FormatBool(!body.Internal))
	review, err := rulesReviews.In(v.client, v.path).Create(v.ctx, &authorizationv1.SelfSubjectRulesReview{
		Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: cmp.Or(body.Namespace, metav1.NamespaceDefault)},
	})
	if err != nil {
		return err
	}
	for _, root := range []string{"api", "apis"} {
		list, err := client.Receive[apidiscoveryv2.APIGroupDiscoveryList](v.ctx,
			v.client.Request(http.MethodGet, v.path, root).SetHeader("Accept", aggregatedDiscovery))
		if err != nil {
			return err
		}
		for i := range list.Items {
			v.addGroup(&body, &list.Items[i], &review.Status)
		}
	}
	internal := ""
	if body.Internal {
		internal = "true"
	}
	return v.show(page{
		Template: "kinds", Title: "Objects", Tab: "Objects", Body: body,
		Command: command("coppice", "exec", target(v.path), "--", "coppice", "api-resources", flag("internal-resources", internal)),
	})
}

// addGroup adds each resource that the user may list, in the most preferred version that has it.
func (v *visit) addGroup(body *kindsBody, group *apidiscoveryv2.APIGroupDiscovery, rules *authorizationv1.SubjectRulesReviewStatus) {
	shown, seen := kindGroup{Name: cmp.Or(group.Name, "core")}, sets.New[string]()
	for _, version := range group.Versions {
		for _, r := range version.Resources {
			if seen.Has(r.Resource) || r.ResponseKind == nil || !slices.Contains(r.Verbs, "list") ||
				!mayList(rules, group.Name, r.Resource) {
				continue
			}
			seen.Insert(r.Resource)
			_, internal := descriptor.DeclaredCategories(r.Categories)
			if internal && !body.Internal {
				body.Hidden++
				continue
			}
			name := resourceName(schema.GroupVersionResource{Group: group.Name, Version: version.Version, Resource: r.Resource})
			address := withQuery(workspaceURL(v.path, "kinds", name), "namespace", body.Namespace)
			shown.Kinds = append(shown.Kinds, kindLink{r.ResponseKind.Kind, version.Version, address, internal})
		}
	}
	slices.SortFunc(shown.Kinds, func(a, b kindLink) int { return cmp.Compare(a.Kind, b.Kind) })
	switch {
	case len(shown.Kinds) == 0:
	case isBuiltIn(group.Name):
		body.BuiltIn = append(body.BuiltIn, shown)
	default:
		body.Added = append(body.Added, shown)
	}
}

// isBuiltIn decides only where on the page a group stands.
func isBuiltIn(group string) bool {
	kubernetes := []string{"", "admissionregistration", "apiextensions", "certificates", "coordination", "events", "rbac.authorization"}
	return strings.HasSuffix(group, ".kcp.io") || strings.HasSuffix(group, ".coppice.dev") ||
		slices.Contains(kubernetes, strings.TrimSuffix(group, ".k8s.io"))
}

// mayList says yes if an authorization webhook leaves it open.
func mayList(rules *authorizationv1.SubjectRulesReviewStatus, group, resource string) bool {
	has := func(listed []string, wanted string) bool {
		return slices.Contains(listed, wanted) || slices.Contains(listed, "*")
	}
	return rules.Incomplete || slices.ContainsFunc(rules.ResourceRules, func(rule authorizationv1.ResourceRule) bool {
		return len(rule.ResourceNames) == 0 && has(rule.Verbs, "list") && has(rule.APIGroups, group) && has(rule.Resources, resource)
	})
}
