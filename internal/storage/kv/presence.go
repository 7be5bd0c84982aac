package kv

import (
	"context"
	"time"
)

// Replicas has a key for each server that runs on an external etcd.
var Replicas = Meta.In("replicas")

// LingerTime is how long the keys of a process that has died can stay.
const LingerTime = (leaseSeconds + 2) * time.Second

// Presence is this process's key below Replicas.
type Presence struct{ lease Lease }

// Announce tells the other replicas something for as long as this process lives. An embedded etcd has none, and gets no key.
func (db *DB) Announce(ctx context.Context, value []byte) (*Presence, error) {
	if db.local() {
		return &Presence{}, nil
	}
	lease, err := db.putLeased(ctx, db.prefix+string(Replicas), value, leaseSeconds)
	if err != nil {
		return nil, err
	}
	return &Presence{lease}, nil
}

// Lost is closed once the key may have gone, as it does while etcd cannot be reached.
func (p *Presence) Lost() <-chan struct{} {
	if p.lease == nil {
		return nil
	}
	return p.lease.Lost()
}

// Withdraw removes the key.
func (p *Presence) Withdraw() { giveUp(p.lease) }
