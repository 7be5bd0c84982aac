package reports

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/base/version"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Nobody calls a proxy, so each describes itself to the root shard.
const (
	announceEvery = 10 * time.Second
	// storeEvery is how old the time in a proxy's key gets. Other replicas of the root shard know only that.
	storeEvery = 5 * time.Minute
	// forgetAfter so long a silence, a proxy is taken to have been retired.
	forgetAfter = 24 * time.Hour
)

// proxyKeys has the last stored announcement of each proxy, by its name.
var proxyKeys = kv.Unportable.In("proxies")

type announcement struct {
	report.Proxy
	// Serial is that of the member's certificate, by which it is revoked.
	Serial *big.Int `json:"serial"`
}

var announceMethod = rpc.Method[announcement, struct{}]{Name: "announce-proxy", ForProxies: true}

// Announce has a proxy describe itself until ctx ends.
func Announce(ctx context.Context, peers *rpc.Peers, identity func() *joinfile.Identity, expiries func() []pki.Expiry) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		own := identity()
		_, err := announceMethod.Call(ctx, peers, joinfile.Root.Name, announcement{
			report.Proxy{URL: own.URL, Version: version.Info.GitVersion, Certificates: expiries()}, own.Certificate.Leaf.SerialNumber,
		})
		if err != nil {
			klog.V(2).InfoS("Cannot report to the root shard", "err", err) // following the member list logs an outage
		}
	}, announceEvery)
}

// proxies has what this process has heard. Only an admin can invite one, which bounds them.
type proxies struct {
	mu            sync.Mutex
	heard, stored map[string]announcement
}

func (r *Reporter) hearProxy(ctx context.Context, from joinfile.ID, told announcement) (struct{}, error) {
	if from.Role != joinfile.Proxy || !r.deps.Peers.IsRoot() || told.Serial == nil {
		return struct{}{}, rpc.Refusal("only a proxy announces itself, to the root shard")
	}
	told.Name, told.Heard, told.Silent = from.Name, time.Now().UTC(), false
	p := &r.proxies
	p.mu.Lock()
	if p.heard == nil {
		p.heard, p.stored = map[string]announcement{}, map[string]announcement{}
	}
	p.heard[from.Name] = told
	due := time.Since(p.stored[from.Name].Heard) >= storeEvery
	if due {
		p.stored[from.Name] = told
	}
	p.mu.Unlock()
	encoded, err := json.Marshal(told)
	if err != nil || !due {
		return struct{}{}, err
	}
	_, err = r.deps.DB.Update(ctx, func(tx *kv.Tx) error {
		tx.Put(proxyKeys.Key(from.Name), encoded)
		return nil
	})
	return struct{}{}, err
}

// knownProxies leaves out those that have been revoked or long silent.
func (r *Reporter) knownProxies(ctx context.Context, rootReplicas int64) (known []report.Proxy, _ error) {
	latest := map[string]announcement{}
	r.proxies.mu.Lock()
	maps.Copy(latest, r.proxies.heard)
	r.proxies.mu.Unlock()
	for entry, err := range r.deps.DB.Read(ctx).Scan(proxyKeys) {
		var stored announcement
		if err == nil {
			err = json.Unmarshal(entry.Value, &stored)
		}
		if err != nil {
			return nil, err
		}
		if stored.Heard.After(latest[stored.Name].Heard) {
			latest[stored.Name] = stored
		}
	}
	patience := 3 * announceEvery
	if rootReplicas > 1 {
		patience += storeEvery
	}
	for _, name := range slices.Sorted(maps.Keys(latest)) {
		proxy, silence := latest[name], time.Since(latest[name].Heard)
		id, certificate := joinfile.ID{Role: joinfile.Proxy, Name: name}, &x509.Certificate{SerialNumber: proxy.Serial}
		if silence < forgetAfter && !r.deps.Peers.MemberList().Revoked.Covers(id, certificate) {
			proxy.Silent = min(silence, time.Since(r.started)) > patience
			known = append(known, proxy.Proxy)
		}
	}
	return known, nil
}
