package apiexport

import (
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

// checkRequests checks an export's claims.
func (s *Kinds) checkRequests(claims []apis.PermissionClaim) (errs field.ErrorList) {
	for i := range claims {
		claim, at := &claims[i], field.NewPath("spec", "permissionClaims").Index(i)
		name, _ := splitClaimed(claim)
		if s.deps.Catalog.BuiltInNamed(name) == nil && claim.IdentityHash == "" &&
			claim.Group != apis.SchemeGroupVersion.Group {
			errs = append(errs, field.Invalid(at.Child("identityHash"), "", "identityHash is required for API types that are not built-in"))
		}
		if claim.DefaultSelector != nil {
			errs = append(errs, checkSelector(claim.DefaultSelector, at.Child("defaultSelector"))...)
		}
	}
	return errs
}

// checkAnswers checks a binding's claims. In v1alpha1 they are a plain list, which may repeat itself.
func checkAnswers(answers []apis.AcceptablePermissionClaim) (errs field.ErrorList) {
	var earlier []apis.PermissionClaim
	for i := range answers {
		answer, at := &answers[i], field.NewPath("spec", "permissionClaims").Index(i)
		if requestFor(&answer.PermissionClaim, earlier) != nil {
			errs = append(errs, field.Duplicate(at, claimedResource(&answer.PermissionClaim).String()))
		}
		earlier = append(earlier, answer.PermissionClaim)
		errs = append(errs, checkSelector(&answer.Selector, at.Child("selector"))...)
	}
	return errs
}

// maxClaimants bounds the bindings of a workspace that accept a claim on one
// resource. A write of that resource has each as a precondition, and etcd allows 128 of those.
const maxClaimants = 64

// limitClaimants counts answers, and not claims in force, since an export can ask at any time.
func (s *Kinds) limitClaimants(r *admissionchain.Request[apis.APIBinding]) error {
	added := s.acceptedBy(r.New).Difference(s.acceptedBy(r.Old))
	if len(added) == 0 {
		return nil
	}
	others, err := s.Bindings.List(r.Reader, r.Cluster, "")
	counts := map[schema.GroupResource]int{}
	for _, other := range others {
		for resource := range s.acceptedBy(other).Intersection(added) {
			counts[resource]++
			if counts[resource] == maxClaimants {
				return r.Forbid("%d bindings of this workspace have accepted a claim on %s, which is the limit", maxClaimants, resource)
			}
		}
	}
	return err
}

// acceptedBy reads a binding, which may be nil.
func (s *Kinds) acceptedBy(binding *apis.APIBinding) sets.Set[schema.GroupResource] {
	accepted := sets.New[schema.GroupResource]()
	for i := 0; binding != nil && i < len(binding.Spec.PermissionClaims); i++ {
		if answer := &binding.Spec.PermissionClaims[i]; answer.State == apis.ClaimAccepted {
			subject, _ := s.SubjectOf(&answer.PermissionClaim)
			accepted.Insert(subject.Name)
		}
	}
	return accepted
}

func checkSelector(selector *apis.PermissionClaimSelector, at *field.Path) field.ErrorList {
	if byLabel := len(selector.MatchLabels)+len(selector.MatchExpressions) > 0; byLabel == selector.MatchAll {
		return field.ErrorList{field.Invalid(at, field.OmitValueType{}, "must have either matchAll, or matchLabels and matchExpressions")}
	}
	return metavalidation.ValidateLabelSelector(&selector.LabelSelector, metavalidation.LabelSelectorValidationOptions{}, at)
}
