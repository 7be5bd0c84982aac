package move

import (
	"cmp"
	"context"
	"errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// verdict is part of the answers that can end a move.
type verdict struct {
	Refusal string `json:"refusal,omitempty"`
}

func (v verdict) err() error {
	if v.Refusal == "" {
		return nil
	}
	return refusal(v.Refusal)
}

// take keeps an error that would come again, and returns any other.
func (v *verdict) take(err error) error {
	if _, final := errors.AsType[refusal](err); final || errors.Is(err, kv.ErrFull) || errors.Is(err, kv.ErrTooLarge) {
		v.Refusal = "the destination refuses: " + err.Error()
		return nil
	}
	return err
}

type beginning struct {
	Seal transfer.Seal `json:"seal"`
	// Revision is the source's.
	Revision int64 `json:"revision"`
}

type begun struct {
	verdict
	// Since is below all revisions of the copy, and above all that the source has given out.
	Since int64 `json:"since,omitempty"`
}

type delivery struct {
	Seal  transfer.Seal   `json:"seal"`
	Items []transfer.Item `json:"items"`
	// ReadBack asks for the digest of the items as they have been stored, and Last for room and the count of all objects.
	ReadBack bool `json:"readBack,omitempty"`
	Last     bool `json:"last,omitempty"`
}

type receipt struct {
	verdict
	Digest  transfer.Digest `json:"digest,omitzero"`
	Objects int64           `json:"objects,omitempty"`
}

// handover names the copy that is the workspace from the commit point on.
type handover struct {
	Seal       transfer.Seal `json:"seal"`
	Generation int64         `json:"generation"`
	Since      int64         `json:"since,omitempty"`
	Objects    int64         `json:"objects,omitempty"`
}

type adoption struct {
	handover
	Cluster *core.LogicalCluster `json:"cluster"`
	// Revision is the source's.
	Revision int64 `json:"revision"`
}

var (
	beginMethod  = rpc.Method[beginning, begun]{Name: "move-begin"}
	writeMethod  = rpc.Method[delivery, receipt]{Name: "move-write"}
	digestMethod = rpc.Method[transfer.Seal, transfer.Digest]{Name: "move-digest"}
	// adoptMethod answers false if the destination has neither served the workspace nor the copy to do so.
	adoptMethod = rpc.Method[adoption, bool]{Name: "move-adopt"}
)

func requireSender(from joinfile.ID, seal transfer.Seal) error {
	if seal.From != from.Name || seal.Purpose != transfer.Arriving || !logicalcluster.ValidName(string(seal.ID)) {
		return rpc.Refusal("the shard %q is not sending %.100q", from.Name, seal.ID)
	}
	return nil
}

func (m *Mover) answerBegin(ctx context.Context, from joinfile.ID, b beginning) (answer begun, err error) {
	if err := requireSender(from, b.Seal); err != nil {
		return answer, err
	}
	r, id := m.local(ctx), b.Seal.ID
	defer func() { err = answer.take(err) }()
	if err := m.eraseLeftovers(r, id); err != nil {
		return answer, err
	}
	if err := r.DB().LeapPast(ctx, b.Revision); err != nil {
		return answer, err
	}
	commit, err := m.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
		if hidden, err := tx.Get(kv.Hidden.Key(string(id))); err != nil || hidden != nil {
			return cmp.Or(err, errors.New("another copy of the workspace is here"))
		}
		if full, err := m.deps.Shards.TakeRoom(tx, id, string(id)); err != nil || full != "" {
			return cmp.Or(err, error(refusal(full)))
		}
		tx.Grows()
		b.Seal.Put(tx)
		m.arriving.Add(tx, string(id))
		return nil
	})
	answer.Since = commit.Revision
	return answer, err
}

// eraseLeftovers removes the copy of an earlier attempt.
func (m *Mover) eraseLeftovers(r *kv.Reader, id logicalcluster.ID) error {
	leaving, errRecord := readRecord(r, id)
	seal, errSeal := transfer.SealOf(r, id)
	switch err := errors.Join(errRecord, errSeal); {
	case err != nil:
		return err
	case m.deps.Placement.Owns(id):
		return refusal("it takes the workspace for its own already")
	case leaving.isOpen():
		return errors.New("the workspace has just left this shard, which is still erasing it")
	case seal != nil:
		return m.deps.Transfers.Erase(r, *seal)
	}
	return nil
}

func (m *Mover) answerWrite(ctx context.Context, from joinfile.ID, d delivery) (got receipt, _ error) {
	if err := requireSender(from, d.Seal); err != nil {
		return got, err
	}
	r := m.deps.Objects.DB.Read(ctx)
	err := m.deps.Transfers.Stage(r, d.Seal, d.Items)
	if err == nil && (d.ReadBack || d.Last) {
		err = m.check(r, d, &got)
	}
	err = got.take(err)
	return got, err
}

func (m *Mover) check(r *kv.Reader, d delivery, into *receipt) error {
	view, err := m.deps.Transfers.View(r, d.Seal.ID, 0)
	if err != nil {
		return err
	}
	if d.ReadBack {
		keys := make([]kv.Key, len(d.Items))
		for i, item := range d.Items {
			keys[i] = item.Key
		}
		into.Digest, err = m.deps.Transfers.DigestOf(r.Context(), view.Keys(keys))
		return err
	}
	own, err := m.deps.Shards.Own(r.WithConsistency(kv.CopiesOnly))
	if err != nil {
		return err
	}
	if _, hard := own.Spec.ResourceLimits.Workspaces(); hard != nil {
		if full, err := m.deps.Shards.Room(r.Context(), own, string(d.Seal.ID)); err != nil || full != "" {
			return cmp.Or(err, error(refusal(full)))
		}
	}
	into.Objects, err = view.Count()
	return err
}

func (m *Mover) answerDigest(ctx context.Context, from joinfile.ID, seal transfer.Seal) (transfer.Digest, error) {
	view, err := m.deps.Transfers.View(m.local(ctx), seal.ID, 0)
	if err := cmp.Or(requireSender(from, seal), err); err != nil {
		return transfer.Digest{}, err
	}
	return m.deps.Transfers.DigestOf(ctx, view.Content())
}

func (m *Mover) answerAdopt(ctx context.Context, _ joinfile.ID, a adoption) (bool, error) {
	r, id := m.local(ctx), a.Seal.ID
	// The seal is read first, since it goes in the transaction that writes the rest.
	seal, errSeal := transfer.SealOf(r, id)
	view, errView := m.deps.Transfers.View(r, id, 0)
	entry, errEntry := r.Get(placement.Key(id))
	where, err := placement.Parse(entry)
	if err := errors.Join(errSeal, errView, errEntry, err); err != nil {
		return false, err
	}
	if seal == nil || *seal != a.Seal {
		// A restored shard hears that the workspace is its own, but then has no Since.
		// Any other has served it, whatever has become of it since.
		return where.Generation >= a.Generation && (where.Shard != m.deps.Peers.Self.Name || where.Since != 0 || view.Cluster != nil), nil
	}
	if objects, err := view.Count(); err != nil || objects != a.Objects || a.Cluster == nil {
		return false, err
	}
	if a.Since <= a.Revision { // the source has leapt meanwhile, for a move in the other direction
		if err := r.DB().LeapPast(ctx, a.Revision); err != nil {
			return false, err
		}
		a.Since = r.DB().Revision()
	}
	err = m.deps.Transfers.Reveal(m.deps.Objects.DB.Read(ctx).WithConsistency(kv.CopiesOnly), a.Seal, a.Cluster, func(tx *kv.Tx) error {
		m.deps.Shards.FillSeat(tx, string(id))
		tx.Delete(m.arriving.Key(string(id)))
		return placement.Edit(tx, id, func(where *placement.Relocation) error {
			*where = placement.Relocation{Shard: m.deps.Peers.Self.Name, Generation: max(a.Generation, where.Generation), Since: a.Since}
			return nil
		})
	})
	return err == nil, err
}

// awaitArrival erases a copy that its source has given up.
func (m *Mover) awaitArrival(job *jobs.Job) error {
	if young, err := job.Age(jobs.PollEvery); err != nil || young {
		return err
	}
	seal, err := transfer.SealOf(job.Reader, logicalcluster.ID(job.Args[0]))
	if err != nil || seal == nil || seal.Purpose != transfer.Arriving {
		return err
	}
	wanted, err := wantedMethod.Call(job.Context(), m.deps.Peers, seal.From, seal.ID)
	if err != nil && !errors.Is(err, rpc.ErrRemoved) {
		return job.RetryIfShardDown(err)
	} else if wanted {
		job.RetryAfter(jobs.PollEvery)
		return nil
	}
	job.LiftTimeout()
	return m.deps.Transfers.Erase(job.Reader, *seal)
}
