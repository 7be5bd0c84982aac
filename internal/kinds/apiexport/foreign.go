package apiexport

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// The kinds of unit that a shard copies for the consumers of another's export.
const (
	// ExportUnitKind holds the export and its record.
	ExportUnitKind = "export"
	// PolicyUnitKind holds the provider's roles, webhooks and admission policies.
	PolicyUnitKind = "policy"
)

// ExportUnit returns the unit of one export.
func ExportUnit(id logicalcluster.ID, name string) replication.Set {
	return replication.Set{Kind: ExportUnitKind, Cluster: id, Name: name}
}

// KeepExport makes sure of all that bindings to an export need, if that is on another shard.
func (s *Sharing) KeepExport(r *kv.Reader, id logicalcluster.ID, name string) error {
	return s.env.Copies.Keep(r, directory.ReplicationSet(id), replication.Set{Kind: PolicyUnitKind, Cluster: id}, ExportUnit(id, name))
}

type schemaRequest struct {
	// Export is the identity, the cluster and the name.
	Export [3]string `json:"export"`
	Hash   string    `json:"hash"`
}

var schemaMethod = rpc.Method[schemaRequest, customresource.Source]{Name: "schema"}

func (s *Sharing) installCopies() {
	s.importing = s.env.Jobs.Register("import", s.importRecord).WithClusterAt(1)
	schemaMethod.Serve(s.env.Peers, func(ctx context.Context, _ joinfile.ID, wanted schemaRequest) (customresource.Source, error) {
		return refOfArgs(wanted.Export[:]).source(s.env.Objects.DB.Read(ctx), &offer{Hash: wanted.Hash})
	})
}

// BindingsToWorkspace covers the index keys of this shard's bindings to any export of a set's workspace.
func BindingsToWorkspace(set replication.Set) kv.Prefix {
	return kv.Indexes.In("binding", string(set.Cluster))
}

// BindingsToExport covers the index keys of this shard's bindings to the export of a set.
func BindingsToExport(set replication.Set) kv.Prefix { return BindingsToWorkspace(set).In(set.Name) }

// PublishedKeys returns the key of the published form of a set's export, if it has one.
func (s *Sharing) PublishedKeys(r *kv.Reader, set replication.Set) ([]kv.Range, error) {
	offering, err := s.Offering(r, set.Cluster, set.Name)
	if offering == nil {
		return nil, err
	}
	return []kv.Range{offering.Source()}, nil
}

// ImportPublished sees each change to the replica of one of PublishedKeys, and has a job take it over.
func (s *Sharing) ImportPublished(tx *kv.Tx, set replication.Set, key kv.Key) {
	if ref := (exportRef{kv.Exports.Split(key)[0], set.Cluster, set.Name}); key == ref.key() {
		s.importing.AddAndRun(tx, ref.args()...)
	}
}

// importRecord is publish for another shard's export. The record that it writes
// lives, like any other, until the export and its last binding here have gone.
func (s *Sharing) importRecord(job *jobs.Job) error {
	ref := refOfArgs(job.Args)
	copied, err := job.Get(replication.Where(s.env.Copies, ExportUnit(ref.cluster, ref.name), ref.key()))
	if err != nil {
		return err
	}
	if copied == nil {
		return job.Update(func(tx *kv.Tx) error {
			if current, err := job.Current(tx); err != nil || !current {
				return err
			}
			return s.withdraw(tx, ref)
		})
	}
	next := &record{}
	if err := json.Unmarshal(copied.Value, next); err != nil {
		return fmt.Errorf("the copied record of the export %s is damaged: %w", ref.name, err)
	}
	previous, err := s.records.Get(job.Reader, ref.key())
	if err != nil {
		return err
	}
	for i := range next.Offers {
		next.Offers[i].Held = ""
	}
	if previous == nil {
		previous = &published{}
	}
	next.keepOffers(previous.Offers)
	for i := range next.Offers {
		o := &next.Offers[i]
		if err := s.importOffer(job, ref, next, o, previous.offer(o.resource())); err != nil {
			return err
		}
	}
	return s.replaceRecord(job, ref, next)
}

// keepOffers adds what consumers here still hold. The owner may have forgotten it, since it counts only its own.
func (r *record) keepOffers(held []offer) {
	for _, old := range held {
		switch now := r.offer(old.resource()); {
		case now == nil:
			old.Dropped = true
			r.Offers = append(slices.Clip(r.Offers), old)
		case now.Outline.Spec.Scope != old.Outline.Spec.Scope:
			r.Problems = append(r.Problems, scopeProblem(now.SchemaName, old.resource()))
			old.Held = scopeProblem(now.SchemaName, old.resource())
			*now = old
		}
	}
}

// importOffer stores the definition of o, or turns o back into the existing offer if it would damage objects here.
func (s *Sharing) importOffer(job *jobs.Job, ref exportRef, into *record, o, existing *offer) error {
	source, err := ref.source(job.Reader, o)
	if err == nil && source == nil {
		owner := s.env.Placement.KnownOwner(ref.cluster)
		source, err = schemaMethod.Call(job.Context(), s.env.Peers, owner, schemaRequest{[3]string(ref.args()), o.Hash})
	}
	if err != nil {
		return err
	}
	if source.Hash() != o.Hash {
		return customresource.ErrOutdated
	}
	if existing != nil && existing.Hash != o.Hash {
		definition, err := source.Definition()
		if err != nil {
			return err
		}
		held, err := s.holdBack(job, into, &replacement{ref, existing, definition, o.SchemaName, o.AllowsLoss})
		if err != nil || held != "" {
			kept := *existing
			kept.Dropped, kept.Held = o.Dropped, fmt.Sprintf("on the shard %q, %s", s.env.Peers.Self.Name, held)
			*o = kept
			return err
		}
	}
	return s.storeDefinition(job, ref, source)
}
