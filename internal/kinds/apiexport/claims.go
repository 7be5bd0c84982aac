package apiexport

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// The conditions of a binding that concern its claims.
const (
	claimsValid   = "PermissionClaimsValid"
	claimsApplied = "PermissionClaimsApplied"
)

func claimedResource(claim *apis.PermissionClaim) schema.GroupResource {
	return schema.GroupResource{Group: claim.Group, Resource: claim.Resource}
}

// requestFor returns the export's claim that an answer is about, or nil.
func requestFor(answer *apis.PermissionClaim, requested []apis.PermissionClaim) *apis.PermissionClaim {
	for i := range requested {
		if claimedResource(&requested[i]) == claimedResource(answer) && requested[i].IdentityHash == answer.IdentityHash {
			return &requested[i]
		}
	}
	return nil
}

// checkRequests checks an export's claims.
func (s *Sharing) checkRequests(claims []apis.PermissionClaim) (errs field.ErrorList) {
	for i := range claims {
		claim, at := &claims[i], field.NewPath("spec", "permissionClaims").Index(i)
		if s.env.Catalog.BuiltInNamed(claimedResource(claim)) == nil && claim.IdentityHash == "" &&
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
		earlier, errs = append(earlier, answer.PermissionClaim), append(errs, checkSelector(&answer.Selector, at.Child("selector"))...)
	}
	return errs
}

// maxClaimants bounds the bindings of a workspace that accept a claim on one
// resource. A write of that resource guards on each, and etcd allows 128 guards.
const maxClaimants = 64

// limitClaimants counts answers, and not claims in force, since an export can ask at any time.
func (s *Sharing) limitClaimants(r *admissionchain.Request[apis.APIBinding]) error {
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
func (s *Sharing) acceptedBy(binding *apis.APIBinding) sets.Set[schema.GroupResource] {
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

// settleClaims puts in force the claims that are both made and accepted, and has the objects labelled to match.
func (s *Sharing) settleClaims(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIBinding) error {
	if pin := pinOf(next); pin.identity != "" {
		record, err := s.records.Get(&tx.Reader, pin.key())
		if err != nil {
			return err
		}
		if record != nil && record.Withdrawn {
			reportClaims(next, nil)
		} else if record != nil {
			reportClaims(next, record.Claims)
		}
	}
	info, err := s.env.Clusters.Get(&tx.Reader, id)
	if err != nil || info == nil {
		return err
	}
	grants, listed := s.grantsOf(next), info.Claimants.ClaimedBy(next.Name)
	if len(grants)+len(listed) == 0 {
		next.Status.Conditions.MarkTrue(claimsApplied)
		return nil
	}
	if !slices.EqualFunc(s.grantsOf(old), grants, Grant.equal) {
		if err := s.startLabelling(tx, id, next.Name, append(listed, namesOf(grants)...)); err != nil {
			return err
		}
	}
	job, err := tx.Get(s.labelling.Key(string(id), next.Name))
	switch oversized := next.Annotations[oversizedAnnotation]; {
	case oversized != "":
		next.Status.Conditions.MarkFalse(claimsApplied, "ObjectTooLarge", conditions.SeverityError,
			"an object has no room for a claim's label, so a provider cannot list it: shrink or delete the "+oversized)
	case job == nil:
		next.Status.Conditions.MarkTrue(claimsApplied)
	default:
		next.Status.Conditions.MarkFalse(claimsApplied, "LabellingObjects", conditions.SeverityInfo,
			"the provider's lists and watches are catching up with the claims")
	}
	return err
}

// startLabelling lists the binding for all that it claims, or did until now.
func (s *Sharing) startLabelling(tx *kv.Tx, id logicalcluster.ID, binding string, resources []schema.GroupResource) error {
	// An object that was hidden for a moment, and is now shown again with its label still on, would get no event.
	settled, err := tx.Empty(s.labelling.Below(string(id)))
	if err != nil {
		return err
	}
	s.labelling.AddAndRun(tx, string(id), binding)
	if !settled {
		s.announcing.Add(tx, string(id), binding)
	}
	return s.env.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error { return directory.SetClaims(lc, binding, resources) })
}

// reportClaims copies the export's claims, and lists those that the consumer has accepted.
func reportClaims(binding *apis.APIBinding, requested []apis.PermissionClaim) {
	status := &binding.Status
	status.ExportPermissionClaims, status.AppliedPermissionClaims = requested, nil
	var unexpected, differing []string
	for _, answer := range binding.Spec.PermissionClaims {
		if answer.State != apis.ClaimAccepted {
			continue
		}
		name, request := claimedResource(&answer.PermissionClaim).String(), requestFor(&answer.PermissionClaim, requested)
		if request == nil {
			unexpected = append(unexpected, name)
			continue
		}
		status.AppliedPermissionClaims = append(status.AppliedPermissionClaims, answer.ScopedPermissionClaim)
		if !sets.New(answer.Verbs...).Equal(sets.New(request.Verbs...)) ||
			(request.DefaultSelector != nil && !equality.Semantic.DeepEqual(*request.DefaultSelector, answer.Selector)) {
			differing = append(differing, name)
		}
	}
	switch {
	case len(unexpected) > 0:
		status.Conditions.MarkFalse(claimsValid, "InvalidPermissionClaims", conditions.SeverityError,
			"the export makes no such claim, or names another identity: "+strings.Join(unexpected, ", "))
	case len(differing) > 0:
		status.Conditions.MarkFalse(claimsValid, "PermissionClaimsMismatch", conditions.SeverityWarning,
			"accepted with other verbs, or another selector, than the export asks for: "+strings.Join(differing, ", "))
	default:
		status.Conditions.MarkTrue(claimsValid)
	}
}
