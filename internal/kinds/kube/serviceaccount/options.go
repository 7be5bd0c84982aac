package serviceaccount

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/util/keyutil"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// Options are the flags of service account tokens.
type Options struct {
	Issuers, Audiences             []string
	SigningKeyFile, PrivateKeyFile string
	KeysURL                        string
	KeyFiles                       []string
	MaxExpiration                  time.Duration
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.Issuers, "service-account-issuer", []string{defaultIssuer},
		"`issuer` of service account tokens; if repeated, the first issues and all are accepted")
	flags.StringVar(&o.KeysURL, "service-account-jwks-uri", "",
		"`URL` of the key set in the issuer's discovery document (default: /openid/v1/jwks at the issuer)")
	flags.StringSliceVar(&o.Audiences, "api-audiences", nil, "`audiences` of which a token must have one (default: the issuers)")
	flags.StringVar(&o.SigningKeyFile, "service-account-signing-key-file", "",
		"PEM `file` of the RSA or ECDSA key that signs tokens (default: one is made, and kept in the store)")
	flags.StringVar(&o.PrivateKeyFile, "service-account-private-key-file", "",
		"PEM `file` of the key that signs the tokens in Secrets (default: the signing key)")
	flags.StringArrayVar(&o.KeyFiles, "service-account-key-file", nil,
		"PEM `file` of further keys whose tokens are accepted; can be repeated")
	flags.DurationVar(&o.MaxExpiration, "service-account-max-token-expiration",
		24*time.Hour, "longest life of a requested token; 0 for no limit")
}

// Config is what the options name, read and checked.
type Config struct {
	// Issuers are accepted, and the first one issues.
	Issuers []string
	// Audiences are those of the server itself.
	Audiences []string

	maxExpiration time.Duration
	keysURL       string
	keys          keyring
}

// Load reads the files. It changes nothing, so a mistake in one does no harm.
func (o *Options) Load() (*Config, error) {
	switch {
	case len(o.Issuers) == 0 || slices.Contains(o.Issuers, "") || slices.Contains(o.Issuers, legacyIssuer):
		return nil, fmt.Errorf("--service-account-issuer must be neither empty nor %q", legacyIssuer)
	case o.KeysURL != "" && !isHTTPS(o.KeysURL):
		return nil, errors.New("--service-account-jwks-uri must be an https:// URL")
	case o.MaxExpiration != 0 && o.MaxExpiration < time.Hour:
		return nil, errors.New("--service-account-max-token-expiration must be at least 1h")
	}
	c := &Config{Issuers: o.Issuers, Audiences: o.Audiences, maxExpiration: o.MaxExpiration, keysURL: o.KeysURL}
	if len(c.Audiences) == 0 {
		c.Audiences = c.Issuers
	}
	bound, err := readSigner(o.SigningKeyFile)
	if err != nil {
		return nil, fmt.Errorf("--service-account-signing-key-file: %w", err)
	}
	legacy, err := readSigner(o.PrivateKeyFile)
	if err != nil {
		return nil, fmt.Errorf("--service-account-private-key-file: %w", err)
	}
	c.keys.bound, c.keys.legacy = cmp.Or(bound, legacy), cmp.Or(legacy, bound)
	for _, path := range o.KeyFiles {
		text, err := fileutil.ReadText(path)
		if err != nil {
			return nil, fmt.Errorf("--service-account-key-file: %w", err)
		}
		keys, err := keyutil.ParsePublicKeysPEM(text)
		if err != nil {
			return nil, fmt.Errorf("--service-account-key-file: %s: %w", path, err)
		}
		for _, key := range keys {
			c.keys.others = append(c.keys.others, key)
		}
	}
	return c, nil
}

// readSigner returns nil if no file is named.
func readSigner(path string) (*signer, error) {
	if path == "" {
		return nil, nil
	}
	text, err := fileutil.ReadText(path)
	if err != nil {
		return nil, err
	}
	s, err := parseSigner(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}
