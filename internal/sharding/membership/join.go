package membership

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const retryEvery = 200 * time.Millisecond

// shardIdentityKey holds a ShardIdentity, on every shard but the root.
var shardIdentityKey = kv.Meta.Key("shard")

// ShardIdentity says whose data a store holds. It is stored as JSON: fields may be added, but never changed.
type ShardIdentity struct {
	Name string `json:"name"`
	// Authority is the fingerprint of the members' CA.
	Authority string `json:"authority"`
	// Identities are those of the root's exports.
	Identities map[string]string `json:"identities"`
}

// ReadShardIdentity returns nil for a store that is empty or the root shard's. It refuses data that is not this member's.
// file is nil for a server that has none.
func ReadShardIdentity(r *kv.Reader, file *joinfile.Identity) (*ShardIdentity, error) {
	entry, errIdentity := r.Get(shardIdentityKey)
	rooted, errRoot := r.Get(directory.Resource.Ref(logicalcluster.Root, "", core.LogicalClusterName).Key())
	isRoot := file == nil || file.ID == joinfile.Root
	switch err := errors.Join(errIdentity, errRoot); {
	case err != nil:
		return nil, err
	case rooted != nil && !isRoot:
		return nil, fmt.Errorf("the data is the root shard's, and the join file that of the %s: "+
			"give it a --root-directory, or an etcd, of its own", file.ID)
	case entry == nil:
		return nil, nil
	}
	identity := &ShardIdentity{}
	switch err := json.Unmarshal(entry.Value, identity); {
	case err != nil:
		return nil, fmt.Errorf("%s is damaged: %w", shardIdentityKey, err)
	case isRoot || identity.Name != file.Name:
		return nil, fmt.Errorf("the data is that of the shard %q: start it with --join and that shard's join file", identity.Name)
	}
	return identity, nil
}

// Registration is what a shard tells the root at each start.
type Registration struct {
	Spec   core.ShardSpec    `json:"spec"`
	Labels map[string]string `json:"labels,omitempty"`
	// Store is the random id of the shard's data.
	Store string `json:"store"`
	// Identities are those of the root's exports when the shard first joined. They are empty that first time.
	Identities map[string]string `json:"identities,omitempty"`
}

// RegisterMethod is served by the root shard.
var RegisterMethod = rpc.Method[Registration, struct{}]{Name: "register"}

// storeIDKey is written before the first registration, so that replicas, and a start after a crash, give the same id.
var storeIDKey = kv.Meta.Key("store-id")

func storeID(ctx context.Context, db *kv.DB) (id string, _ error) {
	_, err := db.Update(ctx, func(tx *kv.Tx) error {
		entry, err := tx.Get(storeIDKey)
		if entry != nil {
			id = string(entry.Value)
		} else if err == nil {
			id = rand.Text()
			tx.Put(storeIDKey, []byte(id))
		}
		return err
	})
	return id, err
}

// Join registers a shard with the root, and returns its identity. One that has joined before starts while the root
// is down: it then gets a function that must run in the background, and registers it when the root is back.
func Join(
	ctx context.Context, peers *rpc.Peers, db *kv.DB, file *joinfile.Identity,
	identity *ShardIdentity, spec core.ShardSpec, labels map[string]string, wait time.Duration,
) (_ *ShardIdentity, later func(context.Context), _ error) {
	id, err := storeID(ctx, db)
	if err != nil {
		return nil, nil, err
	}
	register := func(ctx context.Context) error {
		r := Registration{Spec: spec, Labels: labels, Store: id}
		if identity != nil {
			r.Identities = identity.Identities
		}
		if _, err := RegisterMethod.Call(ctx, peers, joinfile.Root.Name, r); err != nil {
			return err
		}
		return peers.Refresh(ctx)
	}
	if identity != nil && identity.Authority == file.Fingerprint() {
		err := register(ctx)
		if refused, ok := errors.AsType[rpc.Refused](err); ok {
			return nil, nil, explain(file, refused)
		} else if err == nil {
			return identity, nil, nil
		}
		return identity, func(ctx context.Context) {
			retry.Until(ctx, replication.RetryEvery, "Cannot register with the root shard; serving from the copies", register)
		}, nil
	}

	// Data that has joined under another authority is taken only by a root with the same identities: one whose keys a restore has replaced.
	if err := FirstContact(ctx, file, wait, register); err != nil && identity != nil {
		return nil, nil, fmt.Errorf("the join file may be from another installation than the one that this shard's data belongs to: %w",
			err)
	} else if err != nil {
		return nil, nil, err
	}
	identity = &ShardIdentity{file.Name, file.Fingerprint(), peers.MemberList().Identities}
	encoded, err := json.Marshal(identity)
	if err == nil {
		_, err = db.Update(ctx, func(tx *kv.Tx) error {
			tx.Put(shardIdentityKey, encoded)
			return nil
		})
	}
	return identity, nil, err
}

// FirstContact repeats a call to the root shard for a while, unless its failure is one that will not pass.
func FirstContact(ctx context.Context, file *joinfile.Identity, wait time.Duration, call func(context.Context) error) error {
	logged := false
	err := retry.For(ctx, retryEvery, wait, func() (bool, error) {
		err := call(ctx)
		done := err == nil || IsFinal(err)
		if !done && !logged && ctx.Err() == nil {
			klog.InfoS("Waiting for the root shard", "url", file.RootURL, "cause", err)
			logged = true
		}
		return done, err
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	return explain(file, err)
}

// IsFinal reports a failure that says that the join file is of no use.
func IsFinal(err error) bool {
	_, refused := errors.AsType[rpc.Refused](err)
	_, unknown := errors.AsType[*tls.CertificateVerificationError](err)
	return refused || unknown
}

func explain(file *joinfile.Identity, err error) error {
	if refused, ok := errors.AsType[rpc.Refused](err); ok {
		return fmt.Errorf("--join: the root shard refuses: %w", refused)
	}
	if unknown, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("--join: the server at %s is not the root shard that made this join file, "+
			"which may be another installation's: %w", file.RootURL, unknown.Err)
	}
	if outage, ok := errors.AsType[*kv.Outage](err); ok {
		err = outage.Cause
	}
	return fmt.Errorf("--join: cannot reach the root shard at %s: %w", file.RootURL, err)
}
