package authn

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

const allowNamesFlag = "authentication-allow-system-names"

// IsReserved reports a name of a user or group to which the server or its default policy gives meaning.
func IsReserved(name string) bool {
	return strings.HasPrefix(name, "system:") || strings.HasPrefix(name, "apis.kcp.io:binding:")
}

// allowedNames are the reserved names that an identity provider may hand out. A final "*" matches any rest.
type allowedNames []string

func (a allowedNames) validate() error {
	for _, pattern := range a {
		if !IsReserved(pattern) || strings.Contains(strings.TrimSuffix(pattern, "*"), "*") {
			return fmt.Errorf("--%s: %q must start with system:, and can have * only at its end", allowNamesFlag, pattern)
		}
	}
	return nil
}

func (a allowedNames) has(name string) bool {
	return slices.ContainsFunc(a, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return name == pattern || (open && strings.HasPrefix(name, prefix))
	})
}

// spellsOut reports whether the operator's own words, and not only a claim, have made a name a reserved one.
func spellsOut(mapping apiserver.PrefixedClaimOrExpression, name string) bool {
	if mapping.Prefix != nil && IsReserved(*mapping.Prefix) {
		return true
	}
	return strings.Contains(mapping.Expression, `'`+name+`'`) || strings.Contains(mapping.Expression, `"`+name+`"`)
}

// provider is an identity provider, whose reserved names count only where the operator has asked for them.
type provider struct {
	source  authenticator.Token
	allowed allowedNames
	// mappings are zero for a webhook.
	mappings apiserver.ClaimMappings
}

func (p provider) withholds(mapping apiserver.PrefixedClaimOrExpression, name string) bool {
	return IsReserved(name) && name != user.AllAuthenticated && !p.allowed.has(name) && !spellsOut(mapping, name)
}

func (p provider) withholdsUser(name string) bool  { return p.withholds(p.mappings.Username, name) }
func (p provider) withholdsGroup(name string) bool { return p.withholds(p.mappings.Groups, name) }

// AuthenticateToken implements authenticator.Token.
func (p provider) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	response, ok, err := p.source.AuthenticateToken(ctx, token)
	if !ok || err != nil {
		return nil, false, err
	}
	who := response.User
	if p.withholdsUser(who.GetName()) {
		if !userinfo.IsServiceAccount(who) {
			return nil, false, fmt.Errorf("the identity provider named the user %q, which is not in --%s", who.GetName(), allowNamesFlag)
		}
		// A cluster's service account is welcome, but as no workspace's own.
		who = userinfo.WithExtra(who, userinfo.HomeExtra)
	}
	if warrants := who.GetExtra()[userinfo.WarrantExtra]; len(warrants) > 0 {
		who = userinfo.WithExtra(who, userinfo.WarrantExtra, slices.DeleteFunc(slices.Clone(warrants), p.withholdsWarrant)...)
	}
	groups := slices.DeleteFunc(slices.Clone(who.GetGroups()), p.withholdsGroup)
	if len(groups) < len(who.GetGroups()) {
		klog.V(2).InfoS("Dropped an identity provider's groups that are not in --"+allowNamesFlag,
			"user", who.GetName(), "given", who.GetGroups(), "kept", groups)
	}
	return &authenticator.Response{
		Audiences: response.Audiences, User: &user.DefaultInfo{
			Name: who.GetName(), UID: who.GetUID(), Groups: groups, Extra: who.GetExtra(),
		},
	}, true, nil
}

func (p provider) withholdsWarrant(text string) bool {
	var lender userinfo.Warrant
	return json.Unmarshal([]byte(text), &lender) != nil || p.withholdsUser(lender.User) ||
		slices.ContainsFunc(lender.Groups, p.withholdsGroup) || slices.ContainsFunc(lender.Extra[userinfo.WarrantExtra], p.withholdsWarrant)
}
