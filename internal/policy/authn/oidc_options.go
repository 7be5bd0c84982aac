package authn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/filewatch"
)

// OIDCOptions name the issuers of users' tokens: any number in a file, or one by flags.
type OIDCOptions struct {
	ConfigFile string

	IssuerURL, ClientID, CAFile   string
	UsernameClaim, UsernamePrefix string
	GroupsClaim, GroupsPrefix     string
	Algorithms                    []string
	RequiredClaims                map[string]string
}

func (o *OIDCOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.ConfigFile, "authentication-config", "", "`file` with an AuthenticationConfiguration, in place of the --oidc flags")
	flags.StringVar(&o.IssuerURL, "oidc-issuer-url", "", "https `URL` of an OpenID issuer whose ID tokens are accepted")
	flags.StringVar(&o.ClientID, "oidc-client-id", "", "`audience` that those tokens must have")
	flags.StringVar(&o.CAFile, "oidc-ca-file", "", "PEM `file` of the issuer's authorities (default: the system's)")
	flags.StringVar(&o.UsernameClaim, "oidc-username-claim", "sub", "`claim` that names the user")
	flags.StringVar(&o.UsernamePrefix, "oidc-username-prefix", "",
		"`prefix` for user names; - for none (default: the issuer's URL and #, unless the claim is email)")
	flags.StringVar(&o.GroupsClaim, "oidc-groups-claim", "", "`claim` that lists the groups")
	flags.StringVar(&o.GroupsPrefix, "oidc-groups-prefix", "", "`prefix` for group names")
	flags.StringSliceVar(&o.Algorithms, "oidc-signing-algs", []string{"RS256"}, "signing `algorithms` that are accepted")
	flags.StringToStringVar(&o.RequiredClaims, "oidc-required-claim", nil, "`claim=value` that each token must have; can be repeated")
}

type issuerConfigs = []apiserver.JWTAuthenticator

// load returns nil if there are no issuers.
func (o *OIDCOptions) load(w *filewatch.Watcher, ownIssuers []string) (*issuers, error) {
	hasFlags := o.IssuerURL+o.ClientID+o.CAFile+o.UsernamePrefix+o.GroupsClaim+o.GroupsPrefix != "" || len(o.RequiredClaims) > 0
	switch {
	case o.ConfigFile != "" && hasFlags:
		return nil, errors.New("--authentication-config cannot be combined with the --oidc flags")
	case o.ConfigFile != "":
		configs, err := filewatch.Load(w, func(contents [][]byte) (issuerConfigs, error) { return parseConfig(contents[0], ownIssuers) },
			filewatch.File{Flag: "--authentication-config", Path: o.ConfigFile})
		return &issuers{configs: configs, algorithms: oidc.AllValidSigningAlgorithms()}, err
	case !hasFlags:
		return nil, nil
	case o.IssuerURL == "" || o.ClientID == "":
		return nil, errors.New("the --oidc flags need both --oidc-issuer-url and --oidc-client-id")
	}
	for _, name := range o.Algorithms {
		if known := oidc.AllValidSigningAlgorithms(); !slices.Contains(known, name) {
			return nil, fmt.Errorf("--oidc-signing-algs: %q is none of %s", name, strings.Join(known, ", "))
		}
	}
	if err := validateIssuers(issuerConfigs{o.config()}, ownIssuers); err != nil {
		return nil, fmt.Errorf("--oidc-issuer-url and the other --oidc flags: %w", err)
	}
	var caFile []filewatch.File
	if o.CAFile != "" {
		caFile = append(caFile, filewatch.File{Flag: "--oidc-ca-file", Path: o.CAFile})
	}
	configs, err := filewatch.Load(w, func(contents [][]byte) (_ issuerConfigs, err error) {
		config := o.config()
		if len(contents) > 0 {
			config.Issuer.CertificateAuthority, err = string(contents[0]), filewatch.CheckBundle(contents[0])
		}
		return issuerConfigs{config}, err
	}, caFile...)
	return &issuers{configs: configs, algorithms: o.Algorithms}, err
}

// config says what the flags say.
func (o *OIDCOptions) config() apiserver.JWTAuthenticator {
	prefix := o.UsernamePrefix
	if prefix == "-" {
		prefix = ""
	} else if prefix == "" && o.UsernameClaim != "email" {
		prefix = o.IssuerURL + "#"
	}
	config := apiserver.JWTAuthenticator{Issuer: apiserver.Issuer{URL: o.IssuerURL, Audiences: []string{o.ClientID}}}
	config.ClaimMappings.Username = apiserver.PrefixedClaimOrExpression{Claim: o.UsernameClaim, Prefix: &prefix}
	if o.GroupsClaim != "" {
		config.ClaimMappings.Groups = apiserver.PrefixedClaimOrExpression{Claim: o.GroupsClaim, Prefix: &o.GroupsPrefix}
	}
	for _, claim := range slices.Sorted(maps.Keys(o.RequiredClaims)) {
		config.ClaimValidationRules = append(config.ClaimValidationRules, apiserver.ClaimValidationRule{
			Claim: claim, RequiredValue: o.RequiredClaims[claim],
		})
	}
	return config
}

func parseConfig(text []byte, ownIssuers []string) (issuerConfigs, error) {
	if err := fileutil.CheckQuotes(text); err != nil {
		return nil, err
	}
	// The upstream decoder would complain of JSON, and not name the line.
	var fields map[string]any
	if err := yaml.UnmarshalStrict(text, &fields); err != nil {
		return nil, fmt.Errorf("it is no YAML object: %w", oneLine(err))
	}
	scheme := runtime.NewScheme()
	install.Install(scheme)
	decoded, err := runtime.Decode(serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder(), text)
	config, ok := decoded.(*apiserver.AuthenticationConfiguration)
	switch {
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err), err == nil && !ok:
		return nil, errors.New("it must have apiVersion: apiserver.config.k8s.io/v1 and kind: AuthenticationConfiguration")
	case err != nil:
		return nil, oneLine(err)
	case config.Anonymous != nil:
		return nil, errors.New("the field anonymous is not supported: --authorization-always-allow-paths says what needs no credentials")
	}
	return config.JWT, validateIssuers(config.JWT, ownIssuers)
}

func validateIssuers(configs issuerConfigs, ownIssuers []string) error {
	if slices.ContainsFunc(configs, func(c apiserver.JWTAuthenticator) bool { return c.Issuer.EgressSelectorType != "" }) {
		return errors.New("the field egressSelectorType is not supported")
	}
	errs := validation.ValidateAuthenticationConfiguration(authenticationcel.NewDefaultCompiler(),
		&apiserver.AuthenticationConfiguration{JWT: configs}, ownIssuers)
	if len(errs) > 0 {
		return oneLine(errs.ToAggregate())
	}
	return nil
}

// oneLine folds the errors of YAML and CEL, which take several.
func oneLine(err error) error { return errors.New(strings.Join(strings.Fields(err.Error()), " ")) }
