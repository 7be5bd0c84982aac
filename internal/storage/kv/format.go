package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/coppice-dev/coppice/internal/base/retry"
)

// FormatKey holds the store's Format.
var FormatKey = Meta.Key("format")

// unfinished stands in FormatKey until a restore has written every other key.
const unfinished = "restoring"

// ErrUnfinished refuses the part of a backup that a restore has written.
var ErrUnfinished = errors.New("the data is from a restore that has not finished: run coppice restore again")

// CheckFormat refuses a value of FormatKey whose data this release could misread.
func CheckFormat(stored []byte) error {
	switch version, err := strconv.Atoi(string(stored)); {
	case string(stored) == unfinished:
		return ErrUnfinished
	case err != nil || version < 1:
		return fmt.Errorf("the store's format version %.100q is damaged", stored)
	case version > Format:
		return fmt.Errorf("the data has storage format %d, but this Coppice reads up to %d: run a newer release", version, Format)
	}
	return nil
}

// Root returns what all keys in etcd start with, given Options.Prefix.
func Root(prefix string) string { return strings.TrimRight(cmp.Or(prefix, DefaultPrefix), "/") + "/" }

// RaiseFormat keeps earlier releases off the data. It belongs in the first transaction that writes what they cannot read.
func RaiseFormat(tx *Tx) { tx.Put(FormatKey, []byte(strconv.Itoa(Format))) }

// AwaitEarlierReleases refuses a store of an earlier format on which a server still runs. That one would not notice RaiseFormat.
func (db *DB) AwaitEarlierReleases(ctx context.Context) error {
	if db.local() {
		return nil
	}
	reader := db.Read(ctx)
	return retry.For(ctx, time.Second/2, LingerTime, func() (bool, error) {
		// In this order, since a server of this release raises the format before it leads.
		leader, errLeader := reader.Get(leaderKey)
		format, errFormat := reader.Get(FormatKey)
		err := cmp.Or(errLeader, errFormat)
		if err != nil || leader == nil || format == nil || string(format.Value) == strconv.Itoa(Format) {
			return true, err
		}
		return false, fmt.Errorf("a server of an earlier release runs on this etcd, and could not read storage format %d: "+
			"stop all its replicas first. Nothing has been changed", Format)
	})
}

// checkFormat marks an empty store with Format and refuses any store that it
// could misread. It returns the engine's revision when it looked.
func (db *DB) checkFormat(ctx context.Context) (revision int64, fresh bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := db.engine.Range(ctx, Query{Span: db.at(FormatKey)})
	if err != nil {
		return 0, false, err
	}
	if len(found.Records) == 0 {
		if err := db.refuseNested(ctx); err != nil {
			return 0, false, err
		}
		empty := []Precondition{{Span: Below(db.prefix)}}
		revision, marked, err := db.engine.Commit(ctx, empty, []Write{db.put(FormatKey, []byte(strconv.Itoa(Format)))})
		if err != nil || marked {
			return revision, marked, err
		}
		// Either another replica has just marked it, or it is not ours.
		found, err = db.engine.Range(ctx, Query{Span: db.at(FormatKey)})
		if err != nil {
			return 0, false, err
		}
	}
	if len(found.Records) == 0 {
		return 0, false, fmt.Errorf("the etcd prefix %q holds data that Coppice did not write: choose another with --etcd-prefix",
			db.prefix)
	}
	return found.Revision, false, CheckFormat(found.Records[0].Value)
}

// refuseNested keeps a new store from lying inside another, whose watch and backups would take in its keys.
func (db *DB) refuseNested(ctx context.Context) error {
	for i, c := range db.prefix[:len(db.prefix)-1] {
		if c != '/' {
			continue
		}
		outer := db.prefix[:i+1]
		found, err := db.engine.Range(ctx, Query{Span: Span{Key: outer + string(FormatKey)}})
		switch {
		case errors.Is(err, ErrDenied): // this user is confined to its own prefix
		case err != nil:
			return err
		case len(found.Records) > 0:
			return fmt.Errorf("the etcd prefix %q lies inside %q, which another shard uses: choose an --etcd-prefix beside that one",
				db.prefix, outer)
		}
	}
	return nil
}
