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

// The kinds of replication set that a shard keeps for the consumers of another's export.
const (
	// ExportSetKind holds the export and its published form.
	ExportSetKind = "export"
	// PolicySetKind holds the provider's roles, webhooks and admission policies.
	PolicySetKind = "policy"
)

// ExportSet returns the replication set of one export.
func ExportSet(id logicalcluster.ID, name string) replication.Set {
	return replication.Set{Kind: ExportSetKind, Cluster: id, Name: name}
}

// KeepExport makes sure of all that bindings to an export need, if that is on another shard.
func (s *Kinds) KeepExport(r *kv.Reader, id logicalcluster.ID, name string) error {
	err := s.deps.Copies.Keep(r, directory.ReplicationSet(id), replication.Set{Kind: PolicySetKind, Cluster: id}, ExportSet(id, name))
	if err != nil || s.deps.Placement.Owns(id) {
		return err
	}
	if export, err := s.Export(r, id, name); err != nil || !HasVirtualStorage(export) {
		return err
	}
	return s.deps.Copies.Keep(r, cachedSet(id))
}

type schemaRequest struct {
	// Export is the identity, the cluster and the name.
	Export [3]string `json:"export"`
	Hash   string    `json:"hash"`
}

var schemaMethod = rpc.Method[schemaRequest, customresource.Source]{Name: "schema"}

func (s *Kinds) installImports() {
	s.importing = s.deps.Jobs.Register("import", s.importExport).WithClusterAt(1)
	schemaMethod.Serve(s.deps.Peers, func(ctx context.Context, _ joinfile.ID, wanted schemaRequest) (customresource.Source, error) {
		return refOfArgs(wanted.Export[:]).source(s.deps.Objects.DB.Read(ctx), &exportedResource{Hash: wanted.Hash})
	})
}

// BindingsToWorkspace covers the index keys of this shard's bindings to any export of a set's workspace.
func BindingsToWorkspace(set replication.Set) kv.Prefix {
	return kv.Indexes.In("binding", string(set.Cluster))
}

// BindingsToExport covers the index keys of this shard's bindings to the export of a set.
func BindingsToExport(set replication.Set) kv.Prefix { return BindingsToWorkspace(set).In(set.Name) }

// PublishedKeys returns the key of the published form of a set's export, if it has one.
func (s *Kinds) PublishedKeys(r *kv.Reader, set replication.Set) ([]kv.Range, error) {
	provided, err := s.Provided(r, set.Cluster, set.Name)
	if provided == nil {
		return nil, err
	}
	return []kv.Range{provided.Source()}, nil
}

// ImportPublished sees each change to the replica of one of PublishedKeys, and has a job take it over.
func (s *Kinds) ImportPublished(tx *kv.Tx, set replication.Set, key kv.Key) {
	if ref := (exportRef{kv.Exports.Split(key)[0], set.Cluster, set.Name}); key == ref.key() {
		s.importing.AddAndRun(tx, ref.args()...)
	}
}

// importExport is publish for another shard's export. What it publishes
// lives, like any other, until the export and its last binding here have gone.
func (s *Kinds) importExport(job *jobs.Job) error {
	ref := refOfArgs(job.Args)
	copied, err := job.Get(replication.Where(s.deps.Copies, ExportSet(ref.cluster, ref.name), ref.key()))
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
	next := &publishedExport{}
	if err := json.Unmarshal(copied.Value, next); err != nil {
		return fmt.Errorf("the replica of the published export %s is damaged: %w", ref.name, err)
	}
	previous, err := s.published.Get(job.Reader, ref.key())
	if err != nil {
		return err
	}
	for i := range next.Resources {
		next.Resources[i].Held = ""
	}
	if previous == nil {
		previous = &loadedExport{}
	}
	next.keepResources(previous.Resources)
	for i := range next.Resources {
		o := &next.Resources[i]
		if err := s.importResource(job, ref, next, o, previous.find(o.resource())); err != nil {
			return err
		}
		if o.Cached != nil {
			if err := s.deps.Copies.Keep(job.Reader, cachedSet(ref.cluster)); err != nil {
				return err
			}
		}
	}
	return s.replacePublished(job, ref, next)
}

// keepResources adds what consumers here still hold. The owner may have forgotten it, since it counts only its own.
func (r *publishedExport) keepResources(held []exportedResource) {
	for _, old := range held {
		switch now := r.find(old.resource()); {
		case now == nil:
			old.Dropped = true
			r.Resources = append(slices.Clip(r.Resources), old)
		case now.Outline.Spec.Scope != old.Outline.Spec.Scope:
			r.Problems = append(r.Problems, scopeProblem(now.SchemaName, old.resource()))
			old.Held = scopeProblem(now.SchemaName, old.resource())
			*now = old
		case now.Virtual != old.Virtual:
			r.Problems = append(r.Problems, storageProblem(old.resource()))
			old.Cached = nil
			*now = old
		}
	}
}

// importResource stores the definition of o, or turns o back into the existing resource if it would damage objects here.
func (s *Kinds) importResource(job *jobs.Job, ref exportRef, into *publishedExport, o, existing *exportedResource) error {
	source, err := ref.source(job.Reader, o)
	if err == nil && source == nil {
		owner := s.deps.Placement.KnownOwner(ref.cluster)
		source, err = schemaMethod.Call(job.Context(), s.deps.Peers, owner, schemaRequest{[3]string(ref.args()), o.Hash})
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
			kept.Dropped, kept.Held = o.Dropped, fmt.Sprintf("on the shard %q, %s", s.deps.Peers.Self.Name, held)
			kept.Cached = o.Cached
			*o = kept
			return err
		}
	}
	return s.storeDefinition(job, ref, source)
}
