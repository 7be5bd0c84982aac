package scheduling

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// countMethod asks how many workspaces the shard of that name holds, as far as the one that is asked knows.
var countMethod = rpc.Method[string, int64]{Name: "count"}

func (s *Shards) countOn(ctx context.Context, _ joinfile.ID, shard string) (count int64, _ error) {
	r, peers := s.deps.Objects.DB.Read(ctx), s.deps.Peers
	within := kv.Paths // which has the children of this shard's workspaces, wherever they are
	if shard == peers.Self.Name {
		within = directory.Resource.All()
	}
	for entry, err := range r.Scan(within) {
		if err != nil {
			return 0, err
		}
		if shard == peers.Self.Name || s.deps.Placement.KnownOwner(logicalcluster.ID(entry.Value)) == shard {
			count++
		}
	}
	return count, nil
}

// admitRemoval keeps the Shard of a shard that holds workspaces, unless the request has the grace period of kubectl's --force.
// The root shard's can never be deleted, which the package root sees to.
func (s *Shards) admitRemoval(r *admissionchain.Request[core.Shard]) error {
	const remedy = "Empty it first. If the shard is lost for good, delete it with --force"
	peers, name := s.deps.Peers, r.Old.Name
	options, _ := r.GetOperationOptions().(*metav1.DeleteOptions)
	forced := options != nil && options.GracePeriodSeconds != nil && *options.GracePeriodSeconds == 0
	present := peers.MemberList().Present()
	if forced || name == joinfile.Root.Name || !slices.Contains(present, name) {
		return nil
	}
	ask := func(shard string) (int64, error) {
		if shard == peers.Self.Name {
			return s.countOn(r.Context(), peers.Self, name)
		}
		return countMethod.Call(r.Context(), peers, shard, name)
	}
	count, err := ask(name)
	if err == nil && count > 0 {
		return r.Forbid("it holds %s. %s", countOfWorkspaces(count), remedy)
	} else if err == nil {
		return nil
	}
	// Each of its workspaces is, or lies below, a child of another shard's.
	var errs []error
	for _, other := range present {
		if other != name {
			children, err := ask(other)
			count, errs = count+children, append(errs, err)
		}
	}
	if count > 0 {
		return r.Forbid("it does not answer, and holds at least %s. %s", countOfWorkspaces(count), remedy)
	}
	return errors.Join(errs...)
}

func countOfWorkspaces(count int64) string {
	if count == 1 {
		return "1 workspace"
	}
	return fmt.Sprint(count, " workspaces")
}
