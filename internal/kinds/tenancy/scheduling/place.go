package scheduling

import (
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

const unschedulableAnnotation = "experimental.core.kcp.io/unschedulable"

// Place picks at random among the shards that fit a Workspace, and of those prefers one that answers and has the installation's settings.
// If none fits, it says why.
func (s *Shards) Place(tx *kv.Tx, ws *tenancy.Workspace) (chosen *core.Shard, blocked string, _ error) {
	peers, r := s.deps.Peers, &tx.Reader
	if !peers.IsRoot() {
		r = tx.WithoutPreconditions().WithConsistency(kv.Fresh)
	}
	shards, err := s.Joined(r)
	if err != nil {
		return nil, "", err
	}
	var reasons []string
	shards = slices.DeleteFunc(shards, func(shard *core.Shard) bool {
		reason := unfit(shard, ws.Spec.Location)
		if id := logicalcluster.ID(ws.Spec.Cluster); id != "" && s.deps.Placement.KnownOwner(id) != shard.Name {
			reason = fmt.Sprintf("the id %s cannot be on the shard %q", id, shard.Name)
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
		return reason != ""
	})
	if len(shards) == 0 {
		return nil, strings.Join(reasons, "; "), nil
	}
	rand.Shuffle(len(shards), func(i, j int) { shards[i], shards[j] = shards[j], shards[i] })
	differs := func(shard *core.Shard) int {
		if shard.Status.Conditions.Get(core.ShardSettingsMatch) != nil {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(shards, func(a, b *core.Shard) int { return differs(a) - differs(b) })
	for _, shard := range shards {
		if len(shards) == 1 || (!peers.Suspect(shard.Name) && peers.Answers(tx.Context(), shard.Name)) {
			return shard, "", nil
		}
	}
	return shards[0], "", nil
}

// unfit says why the shard cannot take a workspace, or nothing if it can.
func unfit(shard *core.Shard, location *tenancy.WorkspaceLocation) string {
	if _, closed := shard.Annotations[unschedulableAnnotation]; closed {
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
