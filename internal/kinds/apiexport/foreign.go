package apiexport

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"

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
	// policyUnitKind holds the provider's roles, webhooks and admission policies.
	policyUnitKind = "policy"
)

// ExportUnit returns the unit of one export.
func ExportUnit(id logicalcluster.ID, name string) replication.Set {
	return replication.Set{Kind: ExportUnitKind, Cluster: id, Name: name}
}

// KeepExport makes sure of all that bindings to an export need, if that is on another shard.
func (s *Sharing) KeepExport(r *kv.Reader, id logicalcluster.ID, name string) error {
	return s.env.Copies.Keep(r, directory.ReplicationSet(id), replication.Set{Kind: policyUnitKind, Cluster: id}, ExportUnit(id, name))
}

type schemaRequest struct {
	// Export is the identity, the cluster and the name.
	Export [3]string `json:"export"`
	Hash   string    `json:"hash"`
}

var schemaMethod = rpc.Method[schemaRequest, customresource.Source]{Name: "schema"}

func (s *Sharing) installCopies() {
	copies := s.env.Copies
	s.importing = s.env.Jobs.Register("import", s.importRecord).WithClusterAt(1)
	schemaMethod.Serve(s.env.Peers, func(ctx context.Context, _ joinfile.ID, wanted schemaRequest) (customresource.Source, error) {
		return refOfArgs(wanted.Export[:]).source(s.env.Objects.DB.Read(ctx), &offer{Hash: wanted.Hash})
	})

	ofProvider := func(unit replication.Set) kv.Prefix { return kv.Indexes.In("binding", string(unit.Cluster)) }
	workspaces, policies := copies.Kind(directory.SetKind), copies.Kind(policyUnitKind)
	workspaces.Users = append(workspaces.Users, ofProvider)
	policies.Users, policies.Permanent = append(policies.Users, ofProvider), workspaces.Permanent
	for _, entry := range s.env.Catalog.BuiltIn() {
		if entry.Group == rbacv1.GroupName || entry.Group == registrationv1.GroupName {
			copies.Kind(policyUnitKind, entry.Resource)
		}
	}

	exports := copies.Kind(ExportUnitKind, s.Exports.Resource)
	exports.Named, exports.Permanent = true, func(unit replication.Set) bool { return IsRootExport(unit.Cluster, unit.Name) }
	exports.Users = append(exports.Users, func(unit replication.Set) kv.Prefix { return ofProvider(unit).In(unit.Name) })
	exports.More = append(exports.More, func(r *kv.Reader, unit replication.Set) ([]kv.Range, error) {
		offering, err := s.Offering(r, unit.Cluster, unit.Name)
		if offering == nil {
			return nil, err
		}
		return []kv.Range{offering.Source()}, nil
	})
	exports.OnKey = append(exports.OnKey, func(tx *kv.Tx, unit replication.Set, key kv.Key) {
		if ref := (exportRef{kv.Exports.Split(key)[0], unit.Cluster, unit.Name}); key == ref.key() {
			s.importing.AddAndRun(tx, ref.args()...)
		}
	})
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
