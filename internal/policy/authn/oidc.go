package authn

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
)

// handoverTimeout is how long the former issuers serve while the new ones fetch their discovery documents.
const handoverTimeout = 10 * time.Second

// issuers accepts the tokens of the OIDC issuers that are configured at present.
type issuers struct {
	configs    *filewatch.Value[issuerConfigs]
	algorithms []string
	allowed    allowedNames
	active     atomic.Pointer[[]*issuer]
}

type issuer struct {
	oidc.AuthenticatorTokenWithHealthCheck
	config apiserver.JWTAuthenticator
	stop   context.CancelFunc
}

func (s *issuers) current() []*issuer {
	if active := s.active.Load(); active != nil {
		return *active
	}
	return nil
}

// AuthenticateToken implements authenticator.Token.
func (s *issuers) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	for _, one := range s.current() {
		if response, ok, err := (provider{one, s.allowed, one.config.ClaimMappings}).AuthenticateToken(ctx, token); ok || err != nil {
			return response, ok, err
		}
	}
	return nil, false, nil
}

// follow applies the configuration, and each change of it, until ctx ends.
func (s *issuers) follow(ctx context.Context) {
	changed := make(chan struct{}, 1)
	s.configs.OnChange(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	for {
		s.apply(ctx, s.configs.Get())
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// apply keeps the issuers that have not changed, with the keys that they have fetched.
func (s *issuers) apply(ctx context.Context, configs issuerConfigs) {
	former := s.current()
	var next, started []*issuer
	for _, config := range configs {
		if i := slices.IndexFunc(former, func(one *issuer) bool { return reflect.DeepEqual(one.config, config) }); i >= 0 {
			next = append(next, former[i])
		} else if one, err := s.start(ctx, config); err != nil {
			klog.ErrorS(err, "The tokens of an OIDC issuer will be refused", "issuer", config.Issuer.URL)
		} else {
			next, started = append(next, one), append(started, one)
		}
	}
	if len(former) > 0 {
		err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, handoverTimeout, true, func(context.Context) (bool, error) {
			return !slices.ContainsFunc(started, func(one *issuer) bool { return one.HealthCheck() != nil }), nil
		})
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "A new OIDC issuer cannot be reached; its tokens are refused until it can")
		}
	}
	s.active.Store(&next)
	for _, one := range former {
		if !slices.Contains(next, one) {
			one.stop()
		}
	}
}

// start returns at once. The issuer is asked for its keys in the background, until it answers.
func (s *issuers) start(ctx context.Context, config apiserver.JWTAuthenticator) (*issuer, error) {
	options := oidc.Options{JWTAuthenticator: config, SupportedSigningAlgs: s.algorithms}
	if config.Issuer.CertificateAuthority != "" {
		options.CAContentProvider = bundle(config.Issuer.CertificateAuthority)
	}
	ctx, stop := context.WithCancel(ctx)
	verifier, err := oidc.New(ctx, options)
	if err != nil {
		stop()
		return nil, err
	}
	return &issuer{verifier, config, stop}, nil
}

type bundle string

func (b bundle) CurrentCABundleContent() []byte { return []byte(b) }
