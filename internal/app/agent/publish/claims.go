package publish

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// claimSet has one claim for each resource.
type claimSet map[schema.GroupResource]apis.PermissionClaim

func claimed(claim apis.PermissionClaim) schema.GroupResource {
	return schema.GroupResource{Group: claim.Group, Resource: claim.Resource}
}

// add widens the set until it covers the claims.
func (s claimSet) add(claims ...apis.PermissionClaim) error {
	for _, claim := range claims {
		merged, had := s[claimed(claim)]
		switch {
		case !had:
			merged = claim
		case merged.IdentityHash != claim.IdentityHash:
			return fault.Problemf(Conflict, "%s is claimed with the identity hashes %q and %q, and an export can have only one",
				claimed(claim), merged.IdentityHash, claim.IdentityHash)
		case !equality.Semantic.DeepEqual(merged.DefaultSelector, claim.DefaultSelector):
			merged.DefaultSelector = &apis.PermissionClaimSelector{MatchAll: true}
		}
		merged.Verbs = sets.List(sets.New(merged.Verbs...).Insert(claim.Verbs...))
		s[claimed(claim)] = merged
	}
	return nil
}

// addNeeds adds the claims of a record's entries.
func (s claimSet) addNeeds(r record) error {
	for _, key := range slices.Sorted(maps.Keys(r.Entries)) {
		if err := s.add(r.Entries[key].Claims...); err != nil {
			return err
		}
	}
	return nil
}

func (s claimSet) sorted() []apis.PermissionClaim {
	return slices.SortedFunc(maps.Values(s), func(a, b apis.PermissionClaim) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
}

// settleClaims has the export claim what the provider has put there, and what the entries of all agents need.
func (d *draft) settleClaims() error {
	records := []record{d.own}
	for _, agent := range slices.Sorted(maps.Keys(d.others)) {
		records = append(records, d.others[agent])
	}
	present, own, needed := claimSet{}, claimSet{}, claimSet{}
	err := errors.Join(present.add(d.Spec.PermissionClaims...), own.addNeeds(d.own))
	for _, r := range records {
		err = cmp.Or(err, needed.addNeeds(r))
	}
	if err != nil {
		return err
	}
	wanted := claimSet{}
	for resource, claim := range present {
		part, hasOwnSelector := providersPart(claim, records)
		if _, isNeeded := needed[resource]; len(part.Verbs) > 0 || (isNeeded && hasOwnSelector) {
			wanted[resource] = part
		}
	}
	d.own.Added = nil
	for _, need := range needed.sorted() {
		provided := wanted[claimed(need)].Verbs
		if ownNeed, isOwn := own[claimed(need)]; isOwn {
			added := need
			added.Verbs = beyond(ownNeed.Verbs, provided)
			d.own.Added = append(d.own.Added, added)
		}
		need.Verbs = beyond(need.Verbs, provided)
		if err := wanted.add(need); err != nil {
			return err
		}
	}
	if !equality.Semantic.DeepEqual(present, wanted) {
		d.Spec.PermissionClaims = wanted.sorted()
	}
	return nil
}

// beyond returns the verbs that the provided ones do not cover.
func beyond(verbs, provided []string) []string {
	return slices.DeleteFunc(slices.Clone(verbs), func(verb string) bool {
		return slices.Contains(provided, verb) || slices.Contains(provided, "*")
	})
}

// providersPart returns a claim without the verbs that agents have added, and whether its selector is one that no agent chose.
func providersPart(claim apis.PermissionClaim, records []record) (_ apis.PermissionClaim, hasOwnSelector bool) {
	verbs, hasOwnSelector := sets.New(claim.Verbs...), true
	for _, r := range records {
		for _, added := range r.Added {
			if claimed(added) == claimed(claim) {
				verbs.Delete(added.Verbs...)
				hasOwnSelector = hasOwnSelector && !equality.Semantic.DeepEqual(added.DefaultSelector, claim.DefaultSelector)
			}
		}
	}
	claim.Verbs = sets.List(verbs)
	return claim, hasOwnSelector
}
