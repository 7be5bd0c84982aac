package bindings

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/retry"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

// Claim is what an export asks of a binding, with the answer. One of the two may be missing.
type Claim struct {
	apis.PermissionClaim // as it is asked, or else as it was answered
	Asked                bool
	Answer               *apis.AcceptablePermissionClaim
}

// Name returns PLURAL.GROUP, with "core" for the empty group.
func (c Claim) Name() string { return customresource.DefinitionName(c.Group, c.Resource) }

// Pending reports whether the claim has no answer, or was accepted with fewer verbs than are asked now.
func (c Claim) Pending() bool {
	if !c.Asked || c.Answer == nil {
		return c.Asked
	}
	return c.Answer.State == apis.ClaimAccepted && !slices.Contains(c.Answer.Verbs, "*") &&
		slices.ContainsFunc(c.Verbs, func(verb string) bool { return !slices.Contains(c.Answer.Verbs, verb) })
}

// Claims returns those of a binding, the export's first. Their answers point into the binding.
func Claims(binding *apis.APIBinding) []Claim {
	return pair(binding, binding.Status.ExportPermissionClaims)
}

func pair(binding *apis.APIBinding, asked []apis.PermissionClaim) (claims []Claim) {
	for _, claim := range asked {
		claims = append(claims, Claim{PermissionClaim: claim, Asked: true})
	}
	for i := range binding.Spec.PermissionClaims {
		answer := &binding.Spec.PermissionClaims[i]
		if j := slices.IndexFunc(claims, func(c Claim) bool {
			return c.Group == answer.Group && c.Resource == answer.Resource && c.IdentityHash == answer.IdentityHash
		}); j >= 0 {
			claims[j].Answer = answer
		} else {
			claims = append(claims, Claim{PermissionClaim: answer.PermissionClaim, Answer: answer})
		}
	}
	return claims
}

// Answers name claims as PLURAL.GROUP. The group may be left out where that is unambiguous.
type Answers struct {
	Accept, Reject []string
	// Rest is the answer to all the others, if it is not empty.
	Rest apis.ClaimState
	// IdentityHash, if not empty, leaves out the claims with another.
	IdentityHash string
}

// Give writes the answers to a binding, unless it has them already.
func (a Answers) Give(ctx context.Context, all client.Objects[apis.APIBinding], binding *apis.APIBinding) (*apis.APIBinding, error) {
	name := binding.Name
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if binding == nil { // after a conflict
			if binding, err = all.Get(ctx, name); err != nil {
				return err
			}
		}
		next := binding.DeepCopy()
		if err := a.apply(next, next.Status.ExportPermissionClaims); err != nil || equality.Semantic.DeepEqual(next.Spec, binding.Spec) {
			return err
		}
		if binding, err = all.Update(ctx, name, next); err == nil && !equality.Semantic.DeepEqual(binding.Spec, next.Spec) {
			err = fmt.Errorf("a mutating policy or webhook of the workspace has changed the answers: coppice claims get %s shows them",
				name)
		}
		return err
	})
	return binding, err
}

func (a Answers) apply(binding *apis.APIBinding, asked []apis.PermissionClaim) error {
	claims := slices.DeleteFunc(pair(binding, asked), func(c Claim) bool {
		return a.IdentityHash != "" && c.IdentityHash != a.IdentityHash
	})
	if a.IdentityHash != "" && len(claims) == 0 {
		return fmt.Errorf("no claim has the identity hash %q: coppice claims get -o wide lists them", a.IdentityHash)
	}
	states, err := a.states(claims)
	if err != nil {
		return err
	}
	var added []apis.AcceptablePermissionClaim
	for i, claim := range claims {
		switch state := states[i]; {
		case state == "":
		case claim.Answer == nil:
			added = append(added, AnswerTo(claim.PermissionClaim, state))
		case state == apis.ClaimAccepted:
			claim.Answer.State, claim.Answer.Verbs = state, claim.Verbs
		default:
			claim.Answer.State = state
		}
	}
	binding.Spec.PermissionClaims = append(binding.Spec.PermissionClaims, added...)
	return nil
}

// states returns the answer to each claim, which is empty for those that stay as they are.
func (a Answers) states(claims []Claim) ([]apis.ClaimState, error) {
	states := make([]apis.ClaimState, len(claims))
	for i, name := range slices.Concat(a.Accept, a.Reject) {
		state := apis.ClaimAccepted
		if i >= len(a.Accept) {
			state = apis.ClaimRejected
		}
		j, err := indexOf(claims, name)
		if err != nil {
			return nil, err
		}
		if states[j] != "" && states[j] != state {
			return nil, fmt.Errorf("the claim on %s is both accepted and rejected: choose one", name)
		}
		states[j] = state
	}
	for i, claim := range claims {
		// Accepting what is not asked would consent, unseen, to its being asked again.
		if claim.Asked || a.Rest == apis.ClaimRejected {
			states[i] = cmp.Or(states[i], a.Rest)
		}
	}
	return states, nil
}

func indexOf(claims []Claim, name string) (int, error) {
	var names []string
	var matches []int
	for i, claim := range claims {
		if claim.Name() == name {
			return i, nil
		}
		names = append(names, claim.Name())
		if claim.Resource == name {
			matches = append(matches, i)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(claims) == 0:
		return 0, fmt.Errorf("the export makes no claims: leave %q out", name)
	case len(matches) == 0:
		return 0, fmt.Errorf("the export makes no claim on %q: choose among %s", name, strings.Join(names, ", "))
	}
	return 0, fmt.Errorf("several claims are on %q: choose among %s", name, strings.Join(names, ", "))
}

// AnswerTo covers the objects that the export suggests, or else all.
func AnswerTo(claim apis.PermissionClaim, state apis.ClaimState) apis.AcceptablePermissionClaim {
	selector := cmp.Or(claim.DefaultSelector, &apis.PermissionClaimSelector{MatchAll: true})
	claim.DefaultSelector = nil
	return apis.AcceptablePermissionClaim{
		ScopedPermissionClaim: apis.ScopedPermissionClaim{PermissionClaim: claim, Selector: *selector}, State: state,
	}
}
