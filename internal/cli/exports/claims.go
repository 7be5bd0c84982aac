package exports

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/cli/client"
)

var verbs = []string{"*", "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

// ParseClaims reads claims of the form PLURAL[.GROUP][:VERB,...][@HASH]. Without verbs, one claims all.
func ParseClaims(texts []string) ([]apis.PermissionClaim, error) {
	var claims []apis.PermissionClaim
	for _, text := range texts {
		rest, hash, _ := strings.Cut(text, "@")
		name, listed, hasVerbs := strings.Cut(rest, ":")
		claim := apis.PermissionClaim{IdentityHash: hash, Verbs: []string{"*"}}
		if claim.Resource, claim.Group, _ = strings.Cut(name, "."); claim.Group == "core" {
			claim.Group = ""
		}
		if claim.Resource == "" || strings.ContainsAny(name, ",= ") {
			return nil, fmt.Errorf("--claim %q: give one resource for each flag, as in --claim secrets:get,list", text)
		}
		if hasVerbs {
			claim.Verbs = strings.Split(strings.ReplaceAll(listed, " ", ""), ",")
			slices.Sort(claim.Verbs)
			claim.Verbs = slices.Compact(claim.Verbs)
		}
		for _, verb := range claim.Verbs {
			if !slices.Contains(verbs, verb) {
				return nil, fmt.Errorf("--claim %q: there is no verb %q%s", text, verb, client.DidYouMean(verb, verbs, "use "+strings.Join(verbs, ", ")))
			}
		}
		if indexOfClaim(claims, claim) >= 0 {
			return nil, fmt.Errorf("--claim names %s twice: list all its verbs in one flag", name)
		}
		claims = append(claims, claim)
	}
	return claims, nil
}

func indexOfClaim(claims []apis.PermissionClaim, claim apis.PermissionClaim) int {
	return slices.IndexFunc(claims, func(other apis.PermissionClaim) bool {
		return other.Group == claim.Group && other.Resource == claim.Resource
	})
}

// claim adds a claim, or changes its verbs. What the flag cannot say stays as it was.
func (p *Plan) claim(ctx context.Context, wanted apis.PermissionClaim) (err error) {
	claims := &p.Export.Spec.PermissionClaims
	if i := indexOfClaim(*claims, wanted); i >= 0 {
		old := &(*claims)[i]
		if !slices.Equal(slices.Sorted(slices.Values(old.Verbs)), wanted.Verbs) {
			old.Verbs = wanted.Verbs
		}
		old.IdentityHash = cmp.Or(wanted.IdentityHash, old.IdentityHash)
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
