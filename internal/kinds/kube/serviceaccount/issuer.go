package serviceaccount

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const (
	// defaultIssuer is a name at which nothing is served.
	defaultIssuer = "https://kcp.default.svc"
	// keysFor is how long the other shards' keys are remembered. Anyone can ask for the key set, so this also bounds the calls.
	keysFor = 5 * time.Second
	// keysTimeout is how long a silent shard holds up the key set.
	keysTimeout = 2 * time.Second
)

// shardKeys are the public keys of one shard, and the name under which it issues.
type shardKeys struct {
	Issuer string            `json:"issuer"`
	Keys   []jose.JSONWebKey `json:"keys"`
}

var keysMethod = rpc.Method[struct{}, shardKeys]{Name: "issuer-keys"}

// Issuer publishes what an outside verifier needs to check requested tokens. Shards that issue under one name are one issuer,
// so each of them publishes the keys of all.
type Issuer struct {
	own     shardKeys
	keysURL string
	peers   *rpc.Peers

	mu      sync.Mutex
	others  map[string]shardKeys
	askedAt time.Time
}

// NewIssuer takes this shard's own URL, and the path below it at which Keys is served.
func (a *Accounts) NewIssuer(peers *rpc.Peers, baseURL, keysPath string) (*Issuer, error) {
	name := a.config.Issuers[0]
	if name != defaultIssuer {
		baseURL = name
	}
	i := &Issuer{own: shardKeys{Issuer: name}, keysURL: cmp.Or(a.config.keysURL, strings.TrimSuffix(baseURL, "/")+keysPath), peers: peers}
	for _, key := range append([]jwt.VerificationKey{a.keys.bound.key.Public()}, a.keys.others...) {
		id, err := keyID(key)
		if err != nil {
			return nil, err
		}
		if method := methodOf(key); method != nil {
			i.own.Keys = append(i.own.Keys, jose.JSONWebKey{Key: key, KeyID: id, Algorithm: method.Alg(), Use: "sig"})
		}
	}
	keysMethod.Serve(peers, func(context.Context, joinfile.ID, struct{}) (shardKeys, error) { return i.own, nil })
	return i, nil
}

// Discovery is as much of OpenID's discovery document as a verifier needs.
type Discovery struct {
	Issuer        string   `json:"issuer"`
	KeysURL       string   `json:"jwks_uri"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
}

// Discovery answers a request for the document.
func (i *Issuer) Discovery(req *http.Request) (*Discovery, error) {
	if !isHTTPS(i.own.Issuer) {
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "https issuer"}, i.own.Issuer)
	}
	set, err := i.Keys(req)
	algorithms := sets.New[string]()
	for _, key := range set.Keys {
		algorithms.Insert(key.Algorithm)
	}
	return &Discovery{
		Issuer: i.own.Issuer, KeysURL: i.keysURL, ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"},
		Algorithms: sets.List(algorithms),
	}, err
}

func isHTTPS(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Scheme == "https" && parsed.Host != ""
}

// Keys answers a request for the key set. A shard that is down keeps the keys that it had when it last answered.
func (i *Issuer) Keys(req *http.Request) (set jose.JSONWebKeySet, _ error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	shards := slices.DeleteFunc(i.peers.MemberList().Present(), func(shard string) bool { return shard == i.peers.Self.Name })
	if time.Since(i.askedAt) > keysFor || !slices.Equal(slices.Sorted(maps.Keys(i.others)), slices.Sorted(slices.Values(shards))) {
		i.ask(context.WithoutCancel(req.Context()), shards)
	}
	set.Keys = slices.Clone(i.own.Keys)
	for _, shard := range shards {
		if other := i.others[shard]; other.Issuer == i.own.Issuer {
			set.Keys = append(set.Keys, other.Keys...)
		}
	}
	slices.SortFunc(set.Keys, func(a, b jose.JSONWebKey) int { return strings.Compare(a.KeyID, b.KeyID) })
	set.Keys = slices.CompactFunc(set.Keys, func(a, b jose.JSONWebKey) bool { return a.KeyID == b.KeyID })
	return set, nil
}

func (i *Issuer) ask(ctx context.Context, shards []string) {
	ctx, cancel := context.WithTimeout(ctx, keysTimeout)
	defer cancel()
	answers := make([]shardKeys, len(shards))
	var running sync.WaitGroup
	for n, shard := range shards {
		running.Go(func() {
			var err error
			if answers[n], err = keysMethod.Call(ctx, i.peers, shard, struct{}{}); err != nil {
				klog.V(2).InfoS("Cannot ask a shard for its service account keys", "shard", shard, "err", err)
				answers[n] = i.others[shard]
			}
		})
	}
	running.Wait()
	i.others, i.askedAt = map[string]shardKeys{}, time.Now()
	for n, shard := range shards {
		i.others[shard] = answers[n]
	}
}

// subjectOf returns the claim sub. Every workspace has accounts of the same names, and may ask for any audience.
// So a token for an outside verifier, which may look at nothing else, names its workspace there too.
func (c *Config) subjectOf(h *holder, audiences []string) string {
	name := serviceaccount.MakeUsername(h.Namespace, h.Account.Name)
	if sets.New(c.Audiences...).HasAll(audiences...) {
		return name
	}
	return userinfo.GlobalName(userinfo.WithDefaultHome(&user.DefaultInfo{Name: name}, h.Cluster))
}
