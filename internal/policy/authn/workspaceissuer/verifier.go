// Package workspaceissuer verifies the tokens of an OIDC issuer that a tenant has named, and so is not trusted with anything:
// neither its addresses, nor its keys, its expressions or its names.
//
// Start with Verifier in verifier.go. keys.go fetches an issuer's keys. Nothing here runs while no token comes.
package workspaceissuer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/cel-go/cel"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/authn"
)

const (
	// maxCost is that of one expression. It suffices to map a thousand groups, and is a fiftieth of Kubernetes' own limit.
	maxCost = 20_000
	// maxTokenBytes also bounds what the expressions may make of a token.
	maxTokenBytes = 64 << 10
)

var compiler = sync.OnceValues(func() (authenticationcel.Compiler, error) {
	bounded, err := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).Extend(environment.VersionedOptions{
		IntroducedVersion: version.MajorMinor(1, 0), ProgramOptions: []cel.ProgramOption{cel.CostLimit(maxCost)},
	})
	if err != nil {
		return nil, err
	}
	return authenticationcel.NewCompiler(bounded), nil
})

// convert returns Kubernetes' form of an entry, whose fields have the same names. A claim needs no prefix here.
func convert(entry tenancy.JWTAuthenticator) (config apiserver.JWTAuthenticator, _ error) {
	for _, mapping := range []*tenancy.PrefixedClaimOrExpression{&entry.ClaimMappings.Username, &entry.ClaimMappings.Groups} {
		if mapping.Claim != "" && mapping.Prefix == nil {
			mapping.Prefix = new("")
		}
	}
	text, err := json.Marshal(entry)
	if err == nil {
		err = json.Unmarshal(text, &config)
	}
	return config, err
}

// Validate runs Kubernetes' own validation on the field spec.jwt. No entry may name one of the server's own issuers.
func Validate(entries []tenancy.JWTAuthenticator, ownIssuers []string) (field.ErrorList, error) {
	compile, err := compiler()
	if err != nil {
		return nil, err
	}
	all := &apiserver.AuthenticationConfiguration{JWT: make([]apiserver.JWTAuthenticator, len(entries))}
	for i, entry := range entries {
		if all.JWT[i], err = convert(entry); err != nil {
			return nil, err
		}
	}
	errs := validation.ValidateAuthenticationConfiguration(compile, all, ownIssuers)
	for _, one := range errs {
		one.Field = "spec." + one.Field
	}
	return errs, nil
}

// Token is what a JWT says of itself. None of it has been verified.
type Token struct {
	Issuer     string
	raw, keyID string
	claims     jwt.MapClaims
}

// Parse returns nil for text that no issuer could have signed.
func Parse(raw string) *Token {
	if len(raw) > maxTokenBytes {
		return nil
	}
	t := &Token{raw: raw, claims: jwt.MapClaims{}}
	parsed, _, err := jwt.NewParser().ParseUnverified(raw, t.claims)
	if err != nil {
		return nil
	}
	t.keyID, _ = parsed.Header["kid"].(string)
	if t.Issuer, _ = t.claims["iss"].(string); t.Issuer == "" {
		return nil
	}
	return t
}

// Verifier stands for one entry of a configuration, in whichever workspace. It is safe for concurrent use.
type Verifier struct {
	keys        *keySet
	upstream    authenticator.Token
	groupsClaim string
}

// New calls nobody. The client is that for all of the issuer's addresses.
func New(entry tenancy.JWTAuthenticator, client *http.Client) (*Verifier, error) {
	config, errConfig := convert(entry)
	compile, err := compiler()
	if err = cmp.Or(errConfig, err); err != nil {
		return nil, err
	}
	v := &Verifier{keys: newKeySet(entry.Issuer, client), groupsClaim: entry.ClaimMappings.Groups.Claim}
	// With a key set of ours, the library starts no goroutine and fetches nothing.
	config.Issuer.DiscoveryURL = ""
	v.upstream, err = oidc.New(context.Background(), oidc.Options{
		JWTAuthenticator: config, KeySet: v.keys, Client: client, Compiler: compile, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(),
	})
	// The library keeps series for each issuer that it has ever seen. This server does not publish them.
	oidc.ResetMetrics()
	return v, err
}

// Prepare fetches the issuer's keys if the token needs that. It waits for a few seconds at most.
func (v *Verifier) Prepare(ctx context.Context, token *Token) error {
	return v.keys.prepare(ctx, token.keyID)
}

// Verify returns the token's user, confined to a workspace. It uses only the CPU.
func (v *Verifier) Verify(ctx context.Context, token *Token, id logicalcluster.ID) (user.Info, error) {
	// The library would follow these to any number of further issuers, and keep a goroutine for each.
	if elsewhere, _ := token.claims["_claim_names"].(map[string]any); v.groupsClaim != "" && elsewhere[v.groupsClaim] != nil {
		return nil, errors.New("the token's groups are a distributed claim")
	}
	response, ok, err := v.upstream.AuthenticateToken(ctx, token.raw)
	if err != nil || !ok {
		return nil, cmp.Or(err, errors.New("the token is another issuer's"))
	}
	return Confine(response.User, id)
}

// Confine takes from a user all that means something to the server, and makes them count in one workspace alone.
func Confine(who user.Info, id logicalcluster.ID) (user.Info, error) {
	if name := who.GetName(); name == "" || authn.IsReserved(name) {
		return nil, fmt.Errorf("the issuer has named the user %.100q", name)
	}
	extra := map[string][]string{userinfo.ScopesExtra: {userinfo.Scope(id)}, userinfo.HomeExtra: {string(id)}}
	for key, values := range who.GetExtra() {
		if !strings.Contains(key, "kcp.io") && !strings.Contains(key, "coppice.dev") {
			extra[key] = values
		}
	}
	groups := slices.DeleteFunc(slices.Clone(who.GetGroups()), authn.IsReserved)
	return &user.DefaultInfo{Name: who.GetName(), UID: who.GetUID(), Groups: groups, Extra: extra}, nil
}
