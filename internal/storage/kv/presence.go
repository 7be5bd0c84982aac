package kv

import (
	"context"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/klog/v2"
)

// Replicas has a key for each server that runs on an external etcd.
var Replicas = Meta.In("replicas")

// LingerTime is how long the keys of a process that has died can stay.
const LingerTime = (leaseSeconds + 2) * time.Second

// Presence is this process's key below Replicas.
type Presence struct{ session *concurrency.Session }

// Announce tells the other replicas something for as long as this process lives. An embedded etcd has none, and gets no key.
func (db *DB) Announce(ctx context.Context, value []byte) (*Presence, error) {
	if db.local() {
		return &Presence{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client := db.engine.Client
	lease, err := client.Grant(ctx, leaseSeconds)
	if err != nil {
		return nil, classify(err)
	}
	session, err := concurrency.NewSession(client, concurrency.WithLease(lease.ID), concurrency.WithTTL(leaseSeconds))
	if err != nil {
		return nil, classify(err)
	}
	p := &Presence{session}
	if _, err := client.Put(ctx, db.prefix+string(Replicas.Key(strconv.FormatInt(int64(lease.ID), 16))),
		string(value), clientv3.WithLease(lease.ID)); err != nil {
		p.Withdraw()
		return nil, classify(err)
	}
	return p, nil
}

// Lost is closed once the key may have gone, as it does while etcd cannot be reached.
func (p *Presence) Lost() <-chan struct{} {
	if p.session == nil {
		return nil
	}
	return p.session.Done()
}

// Withdraw removes the key.
func (p *Presence) Withdraw() {
	if p.session == nil {
		return
	}
	if err := p.session.Close(); err != nil {
		klog.V(2).InfoS("Could not give up a replica's lease; it will expire", "err", err)
	}
}
