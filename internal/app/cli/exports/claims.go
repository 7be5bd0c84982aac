package exports

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

var verbs = []string{"*", "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

// ParseClaims reads claims of the form PLURAL[.GROUP][:VERB,...][@HASH][/SELECTOR]. Without verbs, one claims all.
func ParseClaims(texts []string) ([]apis.PermissionClaim, error) {
	var claims []apis.PermissionClaim
	for _, text := range texts {
		rest, selector, hasSelector := strings.Cut(text, "/")
		rest, hash, _ := strings.Cut(rest, "@")
		name, listed, hasVerbs := strings.Cut(rest, ":")
		claim := apis.PermissionClaim{IdentityHash: hash, Verbs: []string{"*"}}
		claim.Resource, claim.Group, _ = strings.Cut(name, ".")
		if claim.Group == "core" {
			claim.Group = ""
		}
		if claim.Resource == "" || strings.ContainsAny(name, ",= ") {
			return nil, fmt.Errorf("--claim %q: give one resource for each flag, as in --claim secrets:get,list", text)
		}
		if strings.Contains(listed, "=") {
			return nil, fmt.Errorf("--claim %q: put a slash before the selector, as in --claim secrets:get,list/app=gadgets", text)
		}
		if hasSelector {
			var err error
			if claim.DefaultSelector, err = parseSelector(selector); err != nil {
				return nil, fmt.Errorf("--claim %q: %w", text, err)
			}
		}
		if hasVerbs {
			claim.Verbs = strings.Split(strings.ReplaceAll(listed, " ", ""), ",")
			slices.Sort(claim.Verbs)
			claim.Verbs = slices.Compact(claim.Verbs)
		}
		for _, verb := range claim.Verbs {
			if !slices.Contains(verbs, verb) {
				return nil, fmt.Errorf("--claim %q: there is no verb %q%s", text, verb,
					client.DidYouMean(verb, verbs, "use "+strings.Join(verbs, ", ")))
			}
		}
		if indexOfClaim(claims, claim) >= 0 {
			return nil, fmt.Errorf("--claim names %s twice: list all its verbs in one flag", name)
		}
		claims = append(claims, claim)
	}
	return claims, nil
}

// parseSelector reads a label selector as kubectl does, or "*" for all objects.
func parseSelector(text string) (*apis.PermissionClaimSelector, error) {
	if text == "*" {
		return &apis.PermissionClaimSelector{MatchAll: true}, nil
	}
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, fmt.Errorf("the label selector is malformed: %w", err)
	}
	if len(requirements) == 0 {
		return nil, errors.New("the label selector after the slash is empty: write * for all objects")
	}
	selector := &apis.PermissionClaimSelector{}
	for _, r := range requirements {
		operator, known := operators[r.Operator()]
		_, taken := selector.MatchLabels[r.Key()]
		switch values := r.Values().List(); {
		case !known:
			return nil, fmt.Errorf("a claim's selector cannot compare numbers, as %s does", r.String())
		case (r.Operator() == selection.Equals || r.Operator() == selection.DoubleEquals) && !taken:
			selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set{r.Key(): values[0]})
		default:
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
		}
	}
	return selector, nil
}

var operators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
	selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
	selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

func indexOfClaim(claims []apis.PermissionClaim, claim apis.PermissionClaim) int {
	return slices.IndexFunc(claims, func(other apis.PermissionClaim) bool {
		return other.Group == claim.Group && other.Resource == claim.Resource
	})
}

// claim adds a claim, or changes its verbs and selector. What the flag does not say stays as it was.
func (p *Plan) claim(ctx context.Context, wanted apis.PermissionClaim) (err error) {
	claims := &p.Export.Spec.PermissionClaims
	if i := indexOfClaim(*claims, wanted); i >= 0 {
		old := &(*claims)[i]
		if !slices.Equal(slices.Sorted(slices.Values(old.Verbs)), wanted.Verbs) {
			old.Verbs = wanted.Verbs
		}
		old.IdentityHash = cmp.Or(wanted.IdentityHash, old.IdentityHash)
		old.DefaultSelector = cmp.Or(wanted.DefaultSelector, old.DefaultSelector)
		return nil
	}
	if wanted.IdentityHash == "" {
		wanted.IdentityHash, err = p.boundIdentity(ctx, wanted)
	}
	*claims = append(*claims, wanted)
	return err
}

// boundIdentity returns the identity under which the provider's own workspace has bound a resource, or "".
func (p *Plan) boundIdentity(ctx context.Context, claim apis.PermissionClaim) (string, error) {
	bindings, err := client.Bindings.In(p.client, p.path).List(ctx)
	if err != nil && !client.IsHidden(err) { // the server will ask for the hash if one is needed
		return "", err
	}
	for _, binding := range bindings {
		for _, bound := range binding.Status.BoundResources {
			if bound.Group == claim.Group && bound.Resource == claim.Resource {
				return bound.Schema.IdentityHash, nil
			}
		}
	}
	return "", nil
}
