package connect

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/agent/credentials"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// traffic observes the requests of a config, and can fail them.
type traffic struct {
	writes, all atomic.Int32
	down        atomic.Bool
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func countRequests(config *rest.Config) *traffic {
	seen := &traffic{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			seen.all.Add(1)
			if request.Method != http.MethodGet {
				seen.writes.Add(1)
			}
			if seen.down.Load() {
				return nil, errors.New("an outage")
			}
			return next.RoundTrip(request)
		})
	})
	return seen
}

// tokenOf returns the token that a Source sends.
func tokenOf(t *testing.T, source *credentials.Source) (token string) {
	t.Helper()
	transport := source.Config().WrapTransport(roundTripper(func(request *http.Request) (*http.Response, error) {
		token = strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")
		return &http.Response{Body: http.NoBody}, nil
	}))
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	kit.Must(t, err)
	response, err := transport.RoundTrip(request)
	kit.Must(t, err)
	kit.Must(t, response.Body.Close())
	return token
}

// renew runs Renew until the test ends. It returns a function that lets time pass, and waits for what Renew then does.
func renew(t *testing.T, source *credentials.Source) (pass func(time.Duration)) {
	clock := clocktesting.NewFakeClock(time.Now())
	source.Clock = clock
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := source.Renew(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { stop(); running.Wait() })
	waiting := func() error {
		if !clock.HasWaiters() {
			return errors.New("the renewal is still at work")
		}
		return nil
	}
	return func(span time.Duration) {
		kit.Eventually(t, waiting)
		clock.Step(span)
		kit.Eventually(t, waiting)
	}
}

func testRenewal(t *testing.T, cluster *rest.Config) {
	i := install(t, cluster, "renewing")
	requests := countRequests(i.agent.Config)
	file, _ := i.connect("east", "--kubeconfig-only")
	load := func() *credentials.Source {
		source, err := credentials.Load(t.Context(), file, i.agent.Config, i.namespace, i.name)
		kit.Must(t, err)
		return source
	}
	source, standby, first := load(), load(), configOf(t, file).BearerToken
	workspace := kit.NewClient(t, source.Config())
	pass := renew(t, source)
	pass(time.Minute)
	before := requests.all.Load()
	pass(11 * time.Hour)
	if tokenOf(t, source) != first || requests.all.Load() != before || requests.writes.Load() != 0 {
		t.Fatal("something has happened before half of the token's life")
	}

	// Coppice refuses for a while, and then the cluster is down.
	const role = rbac + "/namespaces/default/roles/coppice-agent-east"
	i.Delete(role).OK()
	pass(2 * time.Hour)
	if tokenOf(t, source) != first {
		t.Fatal("the token has changed without a new one")
	}
	i.connect("east")
	requests.down.Store(true)
	pass(time.Minute)
	second := tokenOf(t, source)
	if second == first || tokenOf(t, load()) != first {
		t.Fatal("the cluster's outage must stop only the keeping of the token")
	}
	requests.down.Store(false)
	pass(time.Minute)
	renew(t, standby)(time.Minute)
	if tokenOf(t, source) != second || tokenOf(t, load()) != second || tokenOf(t, standby) != second {
		t.Fatal("a restart or the other replica does not get the new token")
	}
	workspace.Get(kit.Exports + "/gadgets").OK()
	pass(12 * time.Hour)
	if third := tokenOf(t, load()); third == second || third != tokenOf(t, source) {
		t.Fatal("the token is not renewed and kept a second time")
	}
	if left := time.Until(reportedExpiry(t)); left < 23*time.Hour || left > 24*time.Hour {
		t.Errorf("the gauge leaves the token %s", left)
	}

	// The account is made anew, so the kept token is of no use, although it expires later.
	i.coppice.Run("", "disconnect", "east")
	workspace.AwaitCode(kit.Exports+"/gadgets", http.StatusUnauthorized)
	i.coppice.Run("", "connect", "east", "--export", "gadgets", "--kubeconfig-only", "-o", file)
	short := i.Post(serviceAccounts+"/coppice-agent-east/token", "{spec: {expirationSeconds: 3600}}").OK().Field(".status.token")
	text, err := os.ReadFile(file)
	kit.Must(t, err)
	kit.Must(t, os.WriteFile(file, []byte(strings.Replace(string(text), configOf(t, file).BearerToken, short, 1)), 0o600))
	if tokenOf(t, load()) != short {
		t.Error("another account's token has been taken from the Secret")
	}
	pass(time.Minute)
	workspace.Get(kit.Exports + "/gadgets").OK()
}

func reportedExpiry(t *testing.T) time.Time {
	t.Helper()
	families, err := metrics.Registry.Gather()
	kit.Must(t, err)
	for _, family := range families {
		if family.GetName() == "coppice_agent_token_expiry_timestamp_seconds" {
			return time.Unix(int64(family.GetMetric()[0].GetGauge().GetValue()), 0)
		}
	}
	t.Fatal("there is no gauge for the token's expiry")
	return time.Time{}
}

func TestOtherCredentialsAreUsedAsTheyAre(t *testing.T) {
	// It is not parallel, since all Sources set one gauge.
	p := newProvider(t)
	cluster := &rest.Config{Host: "https://127.0.0.1:1"}
	requests := countRequests(cluster)
	requests.down.Store(true)
	user := coppicetest.Kubeconfig(t, coppicetest.Shared(t).UserConfig(t, p.path, "ann"))
	for file, want := range map[string]int{p.kubeconfig: http.StatusOK, user: http.StatusForbidden} {
		source, err := credentials.Load(t.Context(), file, cluster, "default", "agent")
		kit.Must(t, err)
		kit.NewClient(t, source.Config()).Get(kit.Exports).Want(want)
	}
	if requests.all.Load() != 0 {
		t.Error("the cluster has been asked for a kept token")
	}
}
