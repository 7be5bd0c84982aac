// Package credentials keeps an agent's token for Coppice valid.
//
// Start with Source in credentials.go. renew.go replaces the token before it expires.
package credentials

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

const requestTimeout = 10 * time.Second

var expiry = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
	Name: "coppice_agent_token_expiry_timestamp_seconds",
	Help: "When the agent's token for Coppice expires, or 0 if the agent does not renew its credentials.",
})

// Source holds the credentials of a kubeconfig.
type Source struct {
	// Clock may be replaced before Renew is called.
	Clock clock.Clock

	file   string
	config *rest.Config
	// present is nil unless the kubeconfig has a token in it.
	present atomic.Pointer[token]
	// fromFile is the token that the file had when it was last read.
	fromFile string

	secrets corev1client.SecretInterface
	agent   string
}

// Load reads a kubeconfig, and any later token that Renew has kept in the cluster's namespace. Neither side has to be reachable.
func Load(ctx context.Context, file string, cluster *rest.Config, namespace, agent string) (*Source, error) {
	config, err := readKubeconfig(file)
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	s := &Source{
		Clock: clock.RealClock{}, file: file, config: config, fromFile: config.BearerToken, secrets: core.Secrets(namespace), agent: agent,
	}
	if config.BearerToken == "" || config.BearerTokenFile != "" {
		return s, nil
	}
	s.use(parseToken(config.BearerToken))
	config.BearerToken = ""
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return bearer{&s.present, next} })
	if err := s.restore(ctx); err != nil {
		klog.ErrorS(err, "Starting with the kubeconfig's token")
	}
	return s, nil
}

// Config returns a copy of the kubeconfig's config. Its transport sends the present token, to whichever Host it is given.
func (s *Source) Config() *rest.Config { return rest.CopyConfig(s.config) }

func (s *Source) use(t *token) {
	s.present.Store(t)
	expiry.Set(float64(max(0, t.expires.Unix())))
}

func readKubeconfig(file string) (*rest.Config, error) {
	raw, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: file}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*raw, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("%s names no server in its current context", file)
	}
	return config, err
}

// bearer sends the present token with each request.
type bearer struct {
	present *atomic.Pointer[token]
	next    http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	return transport.NewBearerAuthRoundTripper(b.present.Load().text, b.next).RoundTrip(request)
}

// WrappedRoundTripper lets client-go close idle connections.
func (b bearer) WrappedRoundTripper() http.RoundTripper { return b.next }
