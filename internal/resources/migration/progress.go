package migration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// maxNamed bounds the objects, and the workspaces, that an Outcome names.
const maxNamed = 64

// Progress is the checkpoint of a job, by resource. It is stored as JSON: fields may be added, but never changed.
type Progress map[string]*Pass

// ParseProgress reads a checkpoint, which is empty before the first run.
func ParseProgress(checkpoint string) (Progress, error) {
	progress := Progress{}
	if err := json.Unmarshal([]byte(cmp.Or(checkpoint, "{}")), &progress); err != nil {
		return nil, fmt.Errorf("the checkpoint of a migration is damaged: %w", err)
	}
	return progress, nil
}

// Pass is one walk through the objects of a resource.
type Pass struct {
	// Next is where it goes on.
	Next kv.Key `json:"next,omitempty"`
	// Found is the outcome so far, and Last that of the last whole pass, if there has been one.
	Found Outcome  `json:"found,omitzero"`
	Last  *Outcome `json:"last,omitempty"`
	// A pass that follows failures begins at RestUntil, or when the first of those objects changes.
	RestUntil time.Time     `json:"restUntil,omitzero"`
	Rest      time.Duration `json:"rest,omitempty"`
}

// Outcome describes the objects that a pass could not migrate. Its zero value says that there were none.
type Outcome struct {
	Failed int64 `json:"failed,omitempty"`
	// Versions are those in which they are stored. An empty one could not be read.
	Versions []string `json:"versions,omitempty"`
	// First and Clusters end at maxNamed.
	First    []Failure           `json:"first,omitempty"`
	Clusters []logicalcluster.ID `json:"clusters,omitempty"`
}

// Failure is one such object.
type Failure struct {
	Key      kv.Key `json:"key"`
	Revision int64  `json:"revision"`
	Version  string `json:"version"`
	// Cause tells nothing of the object or its workspace. The log has more.
	Cause string `json:"cause"`
	// Lossy is set if the object was left because it would have lost a value.
	Lossy bool `json:"lossy,omitempty"`
}

func (o *Outcome) add(failure Failure) {
	o.Failed++
	if !slices.Contains(o.Versions, failure.Version) {
		o.Versions = append(o.Versions, failure.Version)
	}
	if len(o.First) < maxNamed {
		o.First = append(o.First, failure)
	}
	if id := object.RefOf(failure.Key).Cluster; len(o.Clusters) < maxNamed && !slices.Contains(o.Clusters, id) {
		o.Clusters = append(o.Clusters, id)
	}
}

// Lagging returns the workspaces of the failed objects, or nil if there are too many to name.
func (o *Outcome) Lagging() []logicalcluster.ID {
	if len(o.Clusters) == maxNamed {
		return nil
	}
	return o.Clusters
}

// Stored returns the versions in which objects lie after the pass, given those in which they may have lain before.
func (o *Outcome) Stored(before []string, storage string) []string {
	versions := append(slices.Clone(o.Versions), storage)
	if slices.Contains(versions, "") {
		versions = append(slices.DeleteFunc(versions, func(version string) bool { return version == "" }), before...)
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

// Cause returns that of the first failure, or nothing.
func (o *Outcome) Cause() string {
	if len(o.First) == 0 {
		return ""
	}
	return o.First[0].Cause
}

// Left returns how many objects the first pass has yet to look at, and what is known of failures. The Pass may be nil.
func (p *Pass) Left(r *kv.Reader, within kv.Prefix) (unseen int64, failures *Outcome, err error) {
	p = cmp.Or(p, &Pass{})
	if p.Last != nil {
		return 0, p.Last, nil
	}
	unseen, err = r.Count(within, kv.PageOptions{From: p.Next})
	return unseen, &p.Found, err
}

func (p *Pass) finished() bool { return p.Last != nil && p.Last.Failed == 0 }

// The pause before failed objects are tried again grows from the first to the second.
const minRest, maxRest = time.Second, 10 * time.Minute

// end closes a pass. The next one starts at its first failure.
func (p *Pass) end() {
	*p = Pass{Last: new(p.Found), Rest: min(max(2*p.Rest, minRest), maxRest)}
	if !p.finished() {
		p.Next, p.RestUntil = p.Last.First[0].Key, time.Now().Add(p.Rest)
	}
}
