package sessions

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// perUser records are kept for one user, and perPayer for all the users whose names one tenant has made up.
	perUser, perPayer = 20, 1000
	maxContent        = 32 << 10
	sweepEvery        = 10 * time.Minute
)

// records has the key <payer>/<user>/<id>. A backup leaves it out, so a restore brings back no session and no link.
var records = kv.Unportable.In("sessions")

type record struct {
	Expires time.Time `json:"expires"`
	Sealed  []byte    `json:"sealed"`
}

type verb string

const (
	add     verb = "add"
	read    verb = "read"
	take    verb = "take"
	replace verb = "replace"
)

type order struct {
	Verb verb `json:"verb"`
	// Payer and User are empty for add, which finds them from the Owner.
	Payer  string `json:"payer,omitempty"`
	User   string `json:"user,omitempty"`
	ID     string `json:"id"`
	Sealed []byte `json:"sealed,omitempty"`

	Owner *rpc.User     `json:"owner,omitempty"`
	Life  time.Duration `json:"life,omitempty"`
	// Admin lets the record use the room that a full store keeps for administrators.
	Admin bool `json:"admin,omitempty"`
}

type outcome struct {
	Payer string `json:"payer,omitempty"`
	User  string `json:"user,omitempty"`
	// Sealed is what the record held, or nil if there was none.
	Sealed  []byte `json:"sealed,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

var method = rpc.Method[order, outcome]{Name: "session", ForProxies: true}

// Keeper holds the records, on the root shard.
type Keeper struct {
	db       *kv.DB
	clusters *directory.Directory
}

// NewKeeper also answers the other members.
func NewKeeper(db *kv.DB, clusters *directory.Directory, peers *rpc.Peers) *Keeper {
	k := &Keeper{db, clusters}
	method.Serve(peers, func(ctx context.Context, _ joinfile.ID, o order) (outcome, error) { return k.do(ctx, o) })
	return k
}

func (k *Keeper) do(ctx context.Context, o order) (got outcome, err error) {
	switch {
	case len(o.Sealed) > 2*maxContent:
	case o.Verb == add && o.Owner != nil:
		return k.add(ctx, o)
	case o.Verb == read:
		found, err := live(k.db.Read(ctx), records.Key(o.Payer, o.User, o.ID))
		return outcome{Sealed: found.Sealed}, err
	case o.Verb == take || o.Verb == replace:
		return k.change(ctx, o)
	}
	return got, rpc.Refusal("that is no order for a session")
}

// live returns the zero record for one that is absent or has expired.
func live(r *kv.Reader, key kv.Key) (found record, _ error) {
	entry, err := r.Get(key)
	if entry == nil {
		return found, err
	}
	if err := json.Unmarshal(entry.Value, &found); err != nil || time.Now().After(found.Expires) {
		return record{}, err
	}
	return found, nil
}

func put(tx *kv.Tx, key kv.Key, r record) error {
	encoded, err := json.Marshal(r)
	tx.Put(key, encoded)
	return err
}

func (k *Keeper) change(ctx context.Context, o order) (got outcome, _ error) {
	key := records.Key(o.Payer, o.User, o.ID)
	_, err := k.db.Update(accounting.With(ctx, accounting.Account{Reserve: true}), func(tx *kv.Tx) error {
		found, err := live(&tx.Reader, key)
		switch got.Sealed = found.Sealed; {
		case found.Sealed == nil:
			return err
		case o.Verb == replace:
			return put(tx, key, record{found.Expires, o.Sealed})
		}
		tx.Delete(key)
		return nil
	})
	if err != nil {
		return outcome{}, err
	}
	return got, nil
}

func (k *Keeper) add(ctx context.Context, o order) (outcome, error) {
	r, owner := k.db.Read(ctx), o.Owner.Info()
	payer, origin := "user "+owner.GetName(), userinfo.Origin(owner)
	if origin != "" {
		payer = "tenant " + string(k.clusters.TenantOf(r, origin))
	}
	got := outcome{Payer: digest(payer), User: digest(string(origin) + " " + owner.GetName())}
	held, err := r.PageKeys(records.In(got.Payer), kv.PageOptions{})
	if err != nil {
		return got, err
	}
	others := len(held.Entries)
	own := slices.DeleteFunc(held.Entries, func(entry kv.Entry) bool { return !records.In(got.Payer, got.User).Contains(entry.Key) })
	if others -= len(own); others >= perPayer {
		return outcome{Refusal: "this tenant's users have too many sessions: try again when some have ended"}, nil
	}
	slices.SortFunc(own, func(a, b kv.Entry) int { return cmp.Compare(a.Created, b.Created) })
	// Those that are added at the same moment can pass the bound. The next ones make up for that.
	excess := own[:min(max(len(own)+1-perUser, 0), perUser)]
	_, err = k.db.Update(accounting.With(ctx, accounting.Account{Reserve: o.Admin}), func(tx *kv.Tx) error {
		for i := range excess {
			tx.Delete(excess[i].Key)
		}
		return put(tx, records.Key(got.Payer, got.User, o.ID), record{time.Now().Add(o.Life).UTC(), o.Sealed})
	})
	return got, err
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// Sweep is the jobs.Duty that deletes the records which have expired.
func (k *Keeper) Sweep(ctx context.Context, _ kv.Term) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := k.sweep(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot delete the console's expired sessions; trying again later")
		}
	}, sweepEvery)
}

func (k *Keeper) sweep(ctx context.Context) error {
	for entry, err := range k.db.Read(ctx).Scan(records) {
		if err != nil {
			return err
		}
		var found record
		if json.Unmarshal(entry.Value, &found) == nil && time.Now().Before(found.Expires) {
			continue
		}
		_, err = k.db.Update(ctx, func(tx *kv.Tx) error {
			tx.Delete(entry.Key)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
