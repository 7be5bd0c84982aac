package scheduling

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// UnschedulableAnnotation keeps new workspaces off a Shard.
const UnschedulableAnnotation = "experimental.core.kcp.io/unschedulable"

// Wish says which shards will do for a workspace.
type Wish struct {
	Location *tenancy.WorkspaceLocation
	// Unfit, if set, says why a shard is out of the question, or nothing.
	Unfit func(*core.Shard) string
	// Claim is as for Room. It may be empty.
	Claim string
}

// Place picks the shard of a new Workspace. If none fits, it says why.
func (s *Shards) Place(tx *kv.Tx, ws *tenancy.Workspace) (chosen *core.Shard, blocked string, _ error) {
	id, claim := logicalcluster.ID(ws.Spec.Cluster), string(ws.UID)
	tx.Defer(func(bool) { s.census.release(claim) })
	return s.Pick(&tx.Reader, Wish{Location: ws.Spec.Location, Claim: claim, Unfit: func(shard *core.Shard) string {
		if id != "" && s.deps.Placement.KnownOwner(id) != shard.Name {
			return fmt.Sprintf("the id %s cannot be on the shard %q", id, shard.Name)
		}
		return ""
	}})
}

// Pick returns the best of the shards that fit and have room, or else says why there is none. It returns one that does not answer
// only if no other will do. The Shard is shared: do not modify it.
func (s *Shards) Pick(r *kv.Reader, wish Wish) (chosen *core.Shard, blocked string, _ error) {
	peers := s.deps.Peers
	if !peers.IsRoot() {
		r = r.WithoutPreconditions().WithConsistency(kv.Fresh)
	}
	shards, err := s.Joined(r)
	if err != nil {
		return nil, "", err
	}
	var reasons []string
	shards = slices.DeleteFunc(shards, func(shard *core.Shard) bool {
		reason := unfit(shard, wish.Location)
		if wish.Unfit != nil {
			reason = cmp.Or(wish.Unfit(shard), reason)
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
		return reason != ""
	})
	if err := s.rank(r.Context(), shards); err != nil {
		return nil, "", err
	}
	var silent *core.Shard
	for _, shard := range shards {
		if _, hard := shard.Spec.ResourceLimits.Workspaces(); hard == nil && len(shards) == 1 {
			return shard, "", nil
		}
		if len(shards) > 1 && peers.Suspect(shard.Name) {
			silent = cmp.Or(silent, shard)
			continue
		}
		switch full, err := s.Room(r.Context(), shard, wish.Claim); {
		case err != nil && shard.Name == peers.Self.Name:
			return nil, "", err
		case err != nil:
			silent = cmp.Or(silent, shard)
		case full == "":
			return shard, "", nil
		default:
			reasons = append(reasons, full)
		}
	}
	if silent != nil {
		return silent, "", nil // it checks its room when it is back
	}
	slices.Sort(reasons) // so that the same causes give the same message
	return nil, strings.Join(reasons, "; "), nil
}

// rank puts first the shards that have the installation's settings, of those the ones below their limits, and then the emptier.
func (s *Shards) rank(ctx context.Context, shards []*core.Shard) error {
	if len(shards) < 2 {
		return nil
	}
	ranks := map[string][]int64{}
	for _, shard := range shards {
		used, err := s.used(ctx, shard)
		if err != nil {
			return err
		}
		soft, hard := shard.Spec.ResourceLimits.Workspaces()
		for _, drawback := range []bool{
			hard != nil && used >= *hard, shard.Status.Conditions.Get(core.ShardSettingsMatch) != nil, soft != nil && used >= *soft,
		} {
			var weight int64
			if drawback {
				weight = 1
			}
			ranks[shard.Name] = append(ranks[shard.Name], weight)
		}
		ranks[shard.Name] = append(ranks[shard.Name], used, rand.Int64())
	}
	slices.SortFunc(shards, func(a, b *core.Shard) int { return slices.Compare(ranks[a.Name], ranks[b.Name]) })
	return nil
}

// unfit says why the shard cannot take a workspace, or nothing if it can.
func unfit(shard *core.Shard, location *tenancy.WorkspaceLocation) string {
	if _, closed := shard.Annotations[UnschedulableAnnotation]; closed {
		return fmt.Sprintf("the shard %q is marked unschedulable", shard.Name)
	}
	if location == nil || location.Selector == nil {
		return ""
	}
	switch selector, err := metav1.LabelSelectorAsSelector(location.Selector); {
	case err != nil:
		return err.Error()
	case !selector.Matches(labels.Set(shard.Labels)):
		return fmt.Sprintf("the shard %q does not match the selector %q", shard.Name, selector)
	}
	return ""
}
