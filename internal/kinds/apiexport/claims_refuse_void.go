package apiexport

import (
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// This file refuses the parts of a claim that would have no effect. Claims that are already stored can stay.

func (s *Kinds) admitNewRequests(r *admissionchain.Request[apis.APIExport]) error {
	if r.New == nil {
		return nil
	}
	var errs field.ErrorList
	for i, claim := range r.New.Spec.PermissionClaims {
		errs = append(errs, s.checkSubresource(&claim, r.New.Spec.PermissionClaims, "claimed", i)...)
		if r.Old == nil || !holds(r.Old.Spec.PermissionClaims, claim) {
			at := field.NewPath("spec", "permissionClaims").Index(i)
			errs = slices.Concat(errs, checkVerbs(&claim, at),
				s.checkSelectable(&claim, claim.DefaultSelector, at.Child("defaultSelector")))
		}
	}
	if len(errs) > 0 {
		return r.Forbid("%w", errs.ToAggregate())
	}
	return nil
}

func (s *Kinds) admitNewAnswers(r *admissionchain.Request[apis.APIBinding]) error {
	if r.New == nil {
		return nil
	}
	var (
		errs     field.ErrorList
		accepted []apis.PermissionClaim
	)
	for _, answer := range r.New.Spec.PermissionClaims {
		if answer.State == apis.ClaimAccepted {
			accepted = append(accepted, answer.PermissionClaim)
		}
	}
	for i, answer := range r.New.Spec.PermissionClaims {
		if answer.State == apis.ClaimAccepted && (r.Old == nil || !holds(r.Old.Spec.PermissionClaims, answer)) {
			at, claim := field.NewPath("spec", "permissionClaims").Index(i), &answer.PermissionClaim
			errs = slices.Concat(errs, checkVerbs(claim, at), s.checkSelectable(claim, &answer.Selector, at.Child("selector")),
				s.checkSubresource(claim, accepted, "accepted", i))
		}
	}
	if len(errs) > 0 {
		return r.Forbid("%w", errs.ToAggregate())
	}
	return nil
}

func holds[T any](all []T, one T) bool {
	return slices.ContainsFunc(all, func(other T) bool { return equality.Semantic.DeepEqual(other, one) })
}

func checkVerbs(claim *apis.PermissionClaim, at *field.Path) (errs field.ErrorList) {
	known := append([]string{everything}, roleVerbs...)
	if claim.Group == rbacv1.GroupName {
		known = append(known, "bind", "escalate") // which come with the right to write roles
	}
	for i, verb := range claim.Verbs {
		if !slices.Contains(known, verb) {
			errs = append(errs, field.NotSupported(at.Child("verbs").Index(i), verb, known))
		}
	}
	return errs
}

func (s *Kinds) checkSelectable(claim *apis.PermissionClaim, selector *apis.PermissionClaimSelector, at *field.Path) field.ErrorList {
	if subject, _ := s.SubjectOf(claim); subject.Resource == (object.Resource{}) && selector != nil && !selector.MatchAll {
		return field.ErrorList{field.Invalid(at, field.OmitValueType{}, "must be matchAll, since a review has no objects to choose among")}
	}
	return nil
}

// checkSubresource holds a claim on one to having a claim on its resource among the others. i is its place in spec.permissionClaims.
func (s *Kinds) checkSubresource(claim *apis.PermissionClaim, others []apis.PermissionClaim, done string, i int) field.ErrorList {
	name, subresource := splitClaimed(claim)
	if subresource == "" {
		return nil
	}
	at, builtIn := field.NewPath("spec", "permissionClaims").Index(i).Child("resource"), s.deps.Catalog.BuiltInNamed(name)
	named := func(one descriptor.Subresource) bool { return one.Name == subresource }
	if (builtIn == nil && subresource != "status" && subresource != "scale") ||
		(builtIn != nil && !slices.ContainsFunc(builtIn.Versions[0].Subresources, named)) {
		return field.ErrorList{field.Invalid(at, claim.Resource, "there is no such subresource")}
	}
	if requestFor(&apis.PermissionClaim{Group: name.Group, Resource: name.Resource, IdentityHash: claim.IdentityHash}, others) == nil {
		return field.ErrorList{field.Invalid(at, claim.Resource, fmt.Sprintf("%s must be %s too", name, done))}
	}
	return nil
}
