package scheduling

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// heardFor is how long a shard's own answer counts for more than its Shard's status, which the root shard writes every two seconds.
const heardFor = 5 * time.Second

type roomRequest struct {
	// Hard is the shard's limit as the caller has read it, or nil.
	Hard *int64 `json:"hard,omitempty"`
	// Claim, if it is set, gets a seat.
	Claim string `json:"claim,omitempty"`
}

type roomAnswer struct {
	Used int64 `json:"used"`
	Full bool  `json:"full,omitempty"`
}

var roomMethod = rpc.Method[roomRequest, roomAnswer]{Name: "room"}

func (s *Shards) answerRoom(ctx context.Context, _ joinfile.ID, request roomRequest) (answer roomAnswer, err error) {
	if answer.Used, err = s.census.count(ctx); err != nil || request.Hard == nil {
		return answer, err
	}
	if request.Claim == "" {
		answer.Full = answer.Used >= *request.Hard
	} else {
		answer.Full = !s.census.take(request.Claim, "", *request.Hard, time.Now())
	}
	return answer, nil
}

// Room asks a shard whether it can take one more workspace, and says why not. With a claim, which is any text that stands for
// that workspace, the shard keeps the room for a few seconds, for a call of TakeRoom with the same claim.
func (s *Shards) Room(ctx context.Context, shard *core.Shard, claim string) (blocked string, err error) {
	peers := s.deps.Peers
	request, answer := roomRequest{Claim: claim}, roomAnswer{}
	_, request.Hard = shard.Spec.ResourceLimits.Workspaces()
	if shard.Name == peers.Self.Name {
		answer, err = s.answerRoom(ctx, peers.Self, request)
	} else {
		answer, err = roomMethod.Call(ctx, peers, shard.Name, request)
	}
	if _, refused := errors.AsType[rpc.Refused](err); refused && peers.Answers(ctx, shard.Name) {
		return "", nil // it is of an earlier release
	}
	if err != nil {
		return "", err
	}
	if answer.Full {
		return noRoom(shard), nil
	}
	s.heard.Add(shard.Name, answer.Used+1, heardFor)
	return "", nil
}

// noRoom has no figures, since tenants read it.
func noRoom(shard *core.Shard) string {
	return fmt.Sprintf("the shard %q has reached its limit of workspaces", shard.Name)
}

// TakeRoom is for a transaction that creates the LogicalCluster of id on this shard. It says so if the hard limit forbids that.
func (s *Shards) TakeRoom(tx *kv.Tx, id logicalcluster.ID, claim string) (blocked string, _ error) {
	own, err := s.ownCopy(tx.WithoutPreconditions())
	if err != nil {
		return "", err
	}
	_, hard := own.Spec.ResourceLimits.Workspaces()
	if hard == nil {
		return "", nil
	}
	if _, err := s.census.count(tx.Context()); err != nil {
		return "", err
	}
	if !s.census.take(claim, id, *hard, time.Now()) {
		return noRoom(own), nil
	}
	tx.Defer(func(bool) { s.census.release(claim) })
	return "", nil
}

// FillSeat frees the room that a claim has been promised, once tx has put its workspace there.
func (s *Shards) FillSeat(tx *kv.Tx, claim string) {
	tx.Defer(func(bool) { s.census.release(claim) })
}

// ownCopy is Own without a call to the root shard.
func (s *Shards) ownCopy(r *kv.Reader) (*core.Shard, error) {
	return s.Own(r.WithConsistency(kv.CopiesOnly))
}

// used is the best guess at how many workspaces a shard holds.
func (s *Shards) used(ctx context.Context, shard *core.Shard) (int64, error) {
	if shard.Name == s.deps.Peers.Self.Name {
		return s.census.count(ctx)
	}
	if heard, lately := s.heard.Get(shard.Name); lately {
		return heard.(int64), nil
	}
	reported := shard.Status.Used[core.ResourceWorkspaces]
	return reported.Value(), nil
}

// Usage is what a shard tells the root shard for its Shard's status.
type Usage struct {
	Workspaces int64 `json:"workspaces"`
	// Limits are those that it enforces.
	Limits *core.ShardResourceLimits `json:"limits,omitempty"`
}

// Usage returns this shard's. It is nil for a lone shard without limits, which has no reason to count.
func (s *Shards) Usage(ctx context.Context) (*Usage, error) {
	own, err := s.ownCopy(s.deps.Objects.DB.Read(ctx))
	if err != nil || (s.deps.Peers.Alone() && own.Spec.ResourceLimits == nil) {
		return nil, err
	}
	used, err := s.census.count(ctx)
	return &Usage{used, own.Spec.ResourceLimits}, err
}

// Show puts a usage, which may be nil, in the status of its Shard.
func (u *Usage) Show(shard *core.Shard) {
	shard.Status.Used = nil
	if u == nil {
		return
	}
	shard.Status.Used = corev1.ResourceList{core.ResourceWorkspaces: *resource.NewQuantity(u.Workspaces, resource.DecimalSI)}
	if u.Limits != nil && equality.Semantic.DeepEqual(u.Limits, shard.Spec.ResourceLimits) {
		shard.Status.Conditions.MarkTrue(core.ShardResourceLimitsApplied)
	}
}

// showNewLimits keeps the condition from speaking of former limits.
func showNewLimits(old, next *core.Shard) {
	switch limits := next.Spec.ResourceLimits; {
	case limits == nil:
		next.Status.Conditions = slices.DeleteFunc(next.Status.Conditions, func(c conditions.Condition) bool {
			return c.Type == core.ShardResourceLimitsApplied
		})
	case old == nil || !equality.Semantic.DeepEqual(old.Spec.ResourceLimits, limits):
		next.Status.Conditions.MarkFalse(core.ShardResourceLimitsApplied, "Pending", conditions.SeverityInfo,
			"The shard has not confirmed these limits yet")
	}
}

func validateLimits(limits *core.ShardResourceLimits) (errs field.ErrorList) {
	if limits == nil {
		return nil
	}
	path := field.NewPath("spec", "resourceLimits")
	check := func(path *field.Path, list corev1.ResourceList) {
		for _, name := range slices.Sorted(maps.Keys(list)) {
			quantity := list[name]
			if name != core.ResourceWorkspaces {
				errs = append(errs, field.NotSupported(path, name, []corev1.ResourceName{core.ResourceWorkspaces}))
			} else if quantity.Sign() < 0 || quantity.CmpInt64(quantity.Value()) != 0 {
				errs = append(errs, field.Invalid(path.Child(string(name)), quantity.String(), "must be a whole number, and not negative"))
			}
		}
	}
	check(path.Child("soft"), limits.Soft)
	check(path.Child("hard"), limits.Hard)
	if soft, hard := limits.Workspaces(); soft != nil && hard != nil && *soft > *hard {
		errs = append(errs, field.Invalid(path.Child("soft", "workspaces"), *soft, "must not be above the hard limit"))
	}
	return errs
}
