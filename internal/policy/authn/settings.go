package authn

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/apis/apiserver"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
)

// Settings describe the sources as they are now, by the names under which members compare them. One that is off is empty.
func (s *Sources) Settings(o *Options) (certificates, tokens map[string]string) {
	certificates = map[string]string{"client-ca-file": "", "requestheader-client-ca-file": ""}
	tokens = map[string]string{"token-auth-file": "", "oidc": "", "authentication-token-webhook-config-file": "", allowNamesFlag: ""}
	if s.clientCA != nil {
		certificates["client-ca-file"] = describeAuthorities(s.clientCA)
	}
	if s.proxy != nil {
		certificates["requestheader-client-ca-file"] = fmt.Sprintf("%s for the names %q",
			describeAuthorities(s.proxy.authorities), sorted(o.Proxy.AllowedNames))
	}
	if s.static != nil {
		tokens["token-auth-file"] = "on"
	}
	if s.issuers != nil {
		tokens["oidc"] = describeIssuers(s.issuers.configs.Get())
	}
	if s.webhook != nil {
		tokens["authentication-token-webhook-config-file"] = "on"
	}
	if s.issuers != nil || s.webhook != nil {
		tokens[allowNamesFlag] = fmt.Sprintf("%q", sorted(o.SystemNames))
	}
	return certificates, tokens
}

func sorted(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:8])
}

func describeAuthorities(authorities *filewatch.Authorities) string {
	var digests []string
	for block, rest := pem.Decode(authorities.CurrentCABundleContent()); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			digests = append(digests, digest(block.Bytes))
		}
	}
	return "the authorities with the SHA-256 digests " + strings.Join(sorted(digests), ", ")
}

// describeIssuers leaves out how an issuer is reached, which may depend on where a member runs.
func describeIssuers(configs issuerConfigs) string {
	var all []string
	for _, c := range configs {
		rules, _ := json.Marshal(apiserver.JWTAuthenticator{ //nolint:errchkjson // Text always encodes.
			Issuer:        apiserver.Issuer{Audiences: sorted(c.Issuer.Audiences)},
			ClaimMappings: c.ClaimMappings, ClaimValidationRules: c.ClaimValidationRules, UserValidationRules: c.UserValidationRules,
		})
		all = append(all, fmt.Sprintf("%s with the audiences, claims and rules %s", c.Issuer.URL, digest(rules)))
	}
	return strings.Join(sorted(all), ", ")
}
