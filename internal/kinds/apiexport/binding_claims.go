package apiexport

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// The conditions of a binding that concern its claims.
const (
	claimsValid   = "PermissionClaimsValid"
	claimsApplied = "PermissionClaimsApplied"
)

// settleClaims puts in force the claims that are both made and accepted, and has the objects labelled to match.
func (s *Kinds) settleClaims(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIBinding) error {
	if pin := pinOf(next); pin.identity != "" {
		published, err := s.published.Get(&tx.Reader, pin.key())
		if err != nil {
			return err
		}
		if published != nil {
			reportClaims(next, published.currentClaims())
		}
	}
	info, err := s.deps.Clusters.Get(&tx.Reader, id)
	if err != nil || info == nil {
		return err
	}
	grants, listed := s.grantsOf(next), info.Claimants.ClaimedBy(next.Name)
	if len(grants)+len(listed) == 0 {
		next.Status.Conditions.MarkTrue(claimsApplied)
		return nil
	}
	if !labelAlike(s.grantsOf(old), grants) {
		if err := s.startLabelling(tx, id, next.Name, append(listed, namesOf(grants)...)); err != nil {
			return err
		}
	}
	job, err := tx.Get(s.labelling.Key(string(id), next.Name))
	reportLabelling(next, job != nil)
	return err
}

// currentClaims are none once the export has been deleted.
func (r *publishedExport) currentClaims() []apis.PermissionClaim {
	if r.Withdrawn {
		return nil
	}
	return r.Claims
}

// labelAlike reports whether two lists of grants give the same objects the same claim labels.
func labelAlike(a, b []Grant) bool { return slices.EqualFunc(a, b, Grant.equal) }

// reportLabelling says whether the objects that a binding's claims cover all have their labels.
func reportLabelling(binding *apis.APIBinding, underWay bool) {
	status := &binding.Status
	switch oversized := binding.Annotations[oversizedAnnotation]; {
	case oversized != "":
		status.Conditions.MarkFalse(claimsApplied, "ObjectTooLarge", conditions.SeverityError,
			"an object has no room for a claim's label, so a provider cannot list it: shrink or delete the "+oversized)
	case underWay:
		status.Conditions.MarkFalse(claimsApplied, "LabellingObjects", conditions.SeverityInfo,
			"the provider's lists and watches are catching up with the claims")
	default:
		status.Conditions.MarkTrue(claimsApplied)
	}
}

// startLabelling lists the binding for all that it claims, or did until now.
func (s *Kinds) startLabelling(tx *kv.Tx, id logicalcluster.ID, binding string, resources []schema.GroupResource) error {
	// An object that was hidden for a moment, and is now shown again with its label still on, would get no event.
	settled, err := tx.Empty(s.labelling.Below(string(id)))
	if err != nil {
		return err
	}
	s.labelling.AddAndRun(tx, string(id), binding)
	if !settled {
		s.announcing.Add(tx, string(id), binding)
	}
	return s.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error { return directory.SetClaims(lc, binding, resources) })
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
