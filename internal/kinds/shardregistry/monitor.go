package shardregistry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// probeEvery is how often the root shard asks each shard how it is. It asks twice before it calls one unreachable.
	probeEvery = 2 * time.Second
	// probeTimeout is longer than it takes to give up on a shard that hangs.
	probeTimeout = 6 * time.Second
)

// Health is what a shard tells the root of itself.
type Health struct {
	// membership.Settings are those that it is meant to share with the root shard.
	Settings membership.Settings `json:"settings,omitempty"`
	Expiries []pki.Expiry        `json:"expiries,omitempty"`
	Usage    *scheduling.Usage   `json:"usage,omitempty"`
}

var healthMethod = rpc.Method[struct{}, Health]{Name: "health"}

// ServeHealth answers the root shard's probes.
func ServeHealth(peers *rpc.Peers, shards *scheduling.Shards, own func() Health) {
	healthMethod.Serve(peers, func(ctx context.Context, _ joinfile.ID, _ struct{}) (Health, error) { return own().with(ctx, shards) })
}

func (h Health) with(ctx context.Context, shards *scheduling.Shards) (_ Health, err error) {
	h.Usage, err = shards.Usage(ctx)
	return h, err
}

// Monitor keeps the conditions of the Shards true for as long as a term lasts. own gives the root shard's health, with all its settings.
func (g *Registrar) Monitor(ctx context.Context, term kv.Term, own func() Health) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		shards, err := g.shards.All(g.deps.Objects.DB.Read(ctx))
		errs := append(make([]error, len(shards)), err)
		var probes sync.WaitGroup
		for i, shard := range shards {
			probes.Go(func() { errs[i] = g.look(ctx, term, shard, own()) })
		}
		probes.Wait()
		if err := errors.Join(errs...); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot update the conditions of the Shards; trying again")
		}
	}, probeEvery)
}

var errNotJoined = errors.New("no server has joined under that name")

func (g *Registrar) probe(ctx context.Context, name string, root Health) (Health, error) {
	peers := g.deps.Peers
	switch {
	case name == joinfile.Root.Name:
		return root.with(ctx, g.shards)
	case !slices.Contains(peers.MemberList().Present(), name):
		return Health{}, errNotJoined
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	health, err := healthMethod.Call(ctx, peers, name, struct{}{})
	if _, refused := errors.AsType[rpc.Refused](err); refused && peers.Answers(ctx, name) {
		return Health{}, nil // it is of an earlier release
	}
	return health, err
}

// look writes nothing unless the status changes, and nothing over a registration that has come meanwhile.
func (g *Registrar) look(ctx context.Context, term kv.Term, seen *core.Shard, root Health) error {
	health, failure := g.probe(ctx, seen.Name, root)
	if failure != nil && seen.Status.Conditions.IsTrue(core.ShardReady) {
		select {
		case <-ctx.Done():
		case <-time.After(probeEvery):
		}
		health, failure = g.probe(ctx, seen.Name, root)
	}
	next := seen.DeepCopy()
	different := health.Settings.Differences(root.Settings)
	assess(&next.Status.Conditions, health.Expiries, different, failure)
	if failure == nil {
		health.Usage.Show(next)
	}
	if ctx.Err() != nil || equality.Semantic.DeepEqual(next.Status, seen.Status) {
		return ctx.Err()
	}
	commit, err := g.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
		shard, err := g.shards.Store.Get(&tx.Reader, logicalcluster.Root, "", seen.Name)
		if err != nil || shard == nil || shard.ResourceVersion != seen.ResourceVersion {
			return err
		}
		shard.Status = next.Status
		return errors.Join(term.Require(tx), g.shards.Store.Put(tx, logicalcluster.Root, shard))
	})
	if commit.Revision != 0 && !equality.Semantic.DeepEqual(next.Status.Conditions, seen.Status.Conditions) {
		var problems []string
		for _, condition := range next.Status.Conditions {
			if condition.Message != "" {
				problems = append(problems, condition.Message)
			}
		}
		klog.InfoS("The state of a shard has changed", "shard", seen.Name, "problems", problems, "cause", failure,
			"differences", health.Settings.Contrast(different, root.Settings, "on the root shard"))
	}
	return err
}

// assess leaves what was last known of a shard that does not answer.
// Others than admins may read the messages, so they quote no cause and no value.
func assess(all *conditions.Conditions, expiries []pki.Expiry, different []string, failure error) {
	past, near := slices.IndexFunc(expiries, pki.Expiry.Past), slices.IndexFunc(expiries, pki.Expiry.Near)
	unready := func(reason, message string) {
		all.MarkFalse(core.ShardReady, reason, conditions.SeverityError, message)
	}
	switch {
	case errors.Is(failure, errNotJoined):
		unready("NotJoined", "No server has joined under this name")
	case errors.Is(failure, rpc.ErrExpired):
		unready("CertificateExpired", "The shard's join file has expired")
	case failure != nil:
		unready("Unreachable", "The root shard gets no answer from the shard; its log has the cause")
	case past >= 0:
		unready("CertificateExpired", "On the shard, "+expiries[past].String())
	default:
		all.MarkTrue(core.ShardReady)
	}
	if failure != nil {
		return
	}
	*all = slices.DeleteFunc(*all, func(c conditions.Condition) bool {
		return (c.Type == core.ShardCertificatesFresh && near < 0) || (c.Type == core.ShardSettingsMatch && len(different) == 0)
	})
	if near >= 0 {
		all.MarkFalse(core.ShardCertificatesFresh, "CertificateExpiring",
			conditions.SeverityWarning, "On the shard, "+expiries[near].String())
	}
	if len(different) > 0 {
		all.MarkFalse(core.ShardSettingsMatch, "SettingsDiffer", conditions.SeverityWarning,
			"These settings are not the root shard's: "+strings.Join(different, ", "))
	}
}
