package console

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
)

// claimChoice is a claim as a person is asked about it.
type claimChoice struct {
	bindings.Claim
	// Field names its buttons. It follows from all that is asked, so an answer counts for nothing else.
	Field string
	State apis.ClaimState
	// Sentence says what the provider could do, and Caution why that may be more than it seems.
	Sentence, Caution string
}

// claimChoices has the states that were sent, or else those of the binding's answers that cover all that is asked.
func (v *visit) claimChoices(binding *apis.APIBinding) (choices []claimChoice) {
	for _, claim := range bindings.Claims(binding) {
		if !claim.Asked {
			continue
		}
		selector := cmp.Or(claim.DefaultSelector, &apis.PermissionClaimSelector{MatchAll: true})
		if claim.Answer != nil {
			selector = &claim.Answer.Selector
		}
		choice := claimChoice{Claim: claim, Sentence: claimSentence(claim.PermissionClaim, selector),
			Caution: claimCaution(claim.PermissionClaim)}
		asked := fmt.Appendf(nil, "%q %q %q %q", claim.Name(), claim.IdentityHash, claim.Verbs, choice.Sentence)
		choice.Field = fmt.Sprintf("claim-%.8x", sha256.Sum256(asked))
		if v.posted() {
			choice.State = apis.ClaimState(v.param(choice.Field))
		} else if !claim.Pending() {
			choice.State = claim.Answer.State
		}
		choices = append(choices, choice)
	}
	return choices
}

// answer writes the choices into the binding that they were made from.
func answer(binding *apis.APIBinding, choices []claimChoice) error {
	var added []apis.AcceptablePermissionClaim
	for _, choice := range choices {
		switch {
		case choice.State != apis.ClaimAccepted && choice.State != apis.ClaimRejected:
			return refusal(http.StatusUnprocessableEntity, "Accept or reject the claim on %s.", choice.Name())
		case choice.Answer == nil:
			added = append(added, bindings.AnswerTo(choice.PermissionClaim, choice.State))
		default:
			choice.Answer.State, choice.Answer.Verbs = choice.State, choice.Verbs
		}
	}
	binding.Spec.PermissionClaims = append(binding.Spec.PermissionClaims, added...)
	return nil
}

// answerCommands returns further lines for a page's command, if there are claims.
func (v *visit) answerCommands(binding string, choices []claimChoice) string {
	if len(choices) == 0 {
		return ""
	}
	return "\n" + v.coppice("claims", "accept", binding, "CLAIM") + "\n" + v.coppice("claims", "reject", binding, "CLAIM")
}

// deeds has the verbs in plain words, in the order in which they are told.
var deeds = []struct {
	word  string
	verbs []string
}{
	{"read", []string{"get", "list", "watch"}}, {"create", []string{"create"}},
	{"change", []string{"update", "patch"}}, {"delete", []string{"delete", "deletecollection"}},
}

func claimSentence(claim apis.PermissionClaim, selector *apis.PermissionClaimSelector) string {
	var words []string
	others := sets.New(claim.Verbs...)
	for _, deed := range deeds {
		if others.Has("*") || others.HasAny(deed.verbs...) {
			words = append(words, deed.word)
		}
		others.Delete(deed.verbs...)
	}
	for _, verb := range sets.List(others.Delete("*")) {
		words = append(words, fmt.Sprintf("use the verb %q on", verb))
	}
	plural, subresource, _ := strings.Cut(claim.Resource, "/")
	can, what := inWords(words), schema.GroupResource{Group: claim.Group, Resource: plural}.String()
	if subresource != "" {
		can += " the " + subresource + " of"
	}
	if selector.MatchAll {
		return fmt.Sprintf("The provider can %s all %s in this workspace.", can, what)
	}
	return fmt.Sprintf("The provider can %s the %s in this workspace whose labels match %s.",
		can, what, metav1.FormatLabelSelector(&selector.LabelSelector))
}

func claimCaution(claim apis.PermissionClaim) string {
	writes := !sets.New("get", "list", "watch").HasAll(claim.Verbs...)
	switch {
	case claim.Group == "" && claim.Resource == "secrets":
		return "Secrets hold passwords and tokens, with which the provider could act as their owners."
	case claim.Group == "" && claim.Resource == "serviceaccounts/token":
		return "With a token, the provider can act as that account until the token expires, even if you reject this later."
	case claim.Group == rbacv1.GroupName && writes:
		return "Roles and their bindings decide who may do what here."
	case claim.Group == admissionv1.GroupName && writes:
		return "Webhooks and policies can see, change or refuse other objects as they are written."
	case claim.Group == "" && claim.Resource == "namespaces" && writes:
		return "Deleting a namespace deletes all that is in it."
	}
	return ""
}
