package apiexport

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// publish brings an export's published form up to date. The definitions are written
// first and removed last, so that that form never names one that is missing.
func (s *Kinds) publish(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	if err := job.Update(func(tx *kv.Tx) error { return s.Exports.Refresh(tx, id, "", name) }); err != nil {
		return err
	}
	export, err := s.Exports.Get(job.Reader, id, "", name)
	if err != nil || export == nil {
		return err
	}
	if !export.Status.Conditions.IsTrue(identityValid) {
		secret := s.secretOf(id, export)
		job.WaitFor(secret.Key(), s.core.Namespaces.Key(id, "", secret.Namespace))
	}
	if export.Status.IdentityHash == "" {
		return nil
	}
	ref := exportRef{export.Status.IdentityHash, id, name}
	next, err := s.draft(job, ref, export)
	if err != nil {
		return err
	}
	return s.replacePublished(job, ref, next)
}

func (s *Kinds) replacePublished(job *jobs.Job, ref exportRef, next *publishedExport) error {
	err := job.Update(func(tx *kv.Tx) error {
		if current, err := job.Current(tx); err != nil || !current {
			return err // a later run has newer input
		}
		if empty, err := tx.Empty(next.mustBeEmpty...); err != nil || !empty {
			return cmp.Or(err, errors.New("the first object has been created since the schema was judged"))
		}
		if err := s.followVersions(tx, ref, next); err != nil {
			return err
		}
		return s.writePublished(tx, ref, next)
	})
	if err != nil || len(next.Problems) > 0 {
		return err
	}
	return deleteBlobs(job, ref, next, job.Current)
}

// draft returns the published form that the export should have, and stores its definitions.
func (s *Kinds) draft(job *jobs.Job, ref exportRef, export *apis.APIExport) (*publishedExport, error) {
	next := &publishedExport{
		Claims: export.Spec.PermissionClaims, Roles: export.Spec.Roles,
		Annotations: extraAnnotations(export.Annotations), HasMaximalPolicy: export.Spec.MaximalPermissionPolicy != nil,
	}
	if selectors := export.Annotations[versions.SelectorsAnnotation]; selectors != "" {
		next.Selectors = kv.Hash(selectors)
	}
	previous, err := s.published.Get(job.Reader, ref.key())
	if err != nil {
		return nil, err
	}
	if previous != nil {
		next.Resources = slices.Clone(previous.Resources)
	}
	for i := range next.Resources {
		o := &next.Resources[i]
		o.Dropped, o.Held, o.AllowsLoss = true, "", AllowsLoss(export, o.SchemaName)
	}
	for _, listed := range export.Spec.Resources {
		problem, err := s.addResource(job, ref, next, listed, AllowsLoss(export, listed.Schema))
		if err != nil {
			return nil, err
		}
		if problem != "" {
			next.Problems = append(next.Problems, problem)
			job.WaitFor(s.Schemas.Key(ref.cluster, "", listed.Schema), s.Conversions.Key(ref.cluster, "", listed.Schema))
		}
	}
	return next, nil
}

// addResource puts a resource in a published export. If it cannot, the resource stays as it was last published.
func (s *Kinds) addResource(
	job *jobs.Job, ref exportRef, into *publishedExport, listed apis.ResourceSchema, allowsLoss bool,
) (problem string, err error) {
	resource := schema.GroupResource{Group: listed.Group, Resource: listed.Name}
	existing := into.find(resource)
	if existing != nil {
		existing.Dropped, existing.Cached = false, nil
	}
	var cached *Cached
	if isVirtual(listed) {
		// The export's own condition says why there is none. Its consumers have an empty list meanwhile.
		if cached, _, err = s.deps.FindCached(job.Reader, ref.cluster, ref.name, listed); err != nil {
			return "", err
		}
		if existing != nil && existing.Virtual {
			existing.Cached = cached
		}
	}
	apiSchema, err := s.Schemas.Get(job.Reader, ref.cluster, "", listed.Schema)
	switch {
	case err != nil:
		return "", err
	case apiSchema == nil:
		return fmt.Sprintf("the APIResourceSchema %q does not exist", listed.Schema), nil
	case apiSchema.Spec.Group != listed.Group || apiSchema.Spec.Names.Plural != listed.Name:
		return fmt.Sprintf("the APIResourceSchema %q does not describe %s", listed.Schema, resource), nil
	case existing != nil && existing.Outline.Spec.Scope != apiSchema.Spec.Scope:
		return scopeProblem(listed.Schema, resource), nil
	case existing != nil && existing.Virtual != isVirtual(listed):
		return storageProblem(resource), nil
	case isVirtual(listed) && apiSchema.Spec.Scope != apiextensionsv1.ClusterScoped:
		return fmt.Sprintf("the APIResourceSchema %q is namespaced, which a resource with virtual storage cannot be", listed.Schema), nil
	}
	definition, err := s.definitionFor(job.Reader, ref, apiSchema, existing)
	if err != nil {
		return "", err
	}
	if errs := definition.CheckConversions(); len(errs) > 0 {
		return fmt.Sprintf("the APIConversion %q does not fit its schema: %v", listed.Schema, errs.ToAggregate()), nil
	}
	source, err := definition.Source()
	if err != nil {
		return "", err
	}
	next := exportedResource{
		Outline: definition.Outline(), Hash: source.Hash(), SchemaName: apiSchema.Name, SchemaUID: apiSchema.UID, AllowsLoss: allowsLoss,
		Virtual: isVirtual(listed), Cached: cached,
	}
	if existing != nil && existing.Hash != next.Hash {
		existing.Held, err = s.holdBack(job, into, &replacement{ref, existing, definition, apiSchema.Name, allowsLoss})
		if err != nil || existing.Held != "" {
			return "", err
		}
	}
	if existing == nil {
		into.Resources = append(into.Resources, next)
	} else {
		*existing = next
	}
	return "", s.storeDefinition(job, ref, source)
}

func scopeProblem(apiSchema string, resource schema.GroupResource) string {
	return fmt.Sprintf("the APIResourceSchema %q changes the scope of %s, which would strand its objects", apiSchema, resource)
}

func (s *Kinds) storeDefinition(job *jobs.Job, ref exportRef, source customresource.Source) error {
	key := ref.blobs().Key(source.Hash())
	return job.Update(func(tx *kv.Tx) error {
		blob, err := tx.Get(key)
		if err != nil || blob != nil {
			return err
		}
		tx.Grows()
		tx.Put(key, source)
		if IsRootExport(ref.cluster, ref.name) {
			return nil // a limit must not keep the server from starting
		}
		// Many small exports can each name the same large schemas.
		return s.deps.CheckBytes(tx.Context(), ref.cluster, len(source))
	})
}

// Definitions returns where the exports of a workspace keep theirs.
func (s *Source) Definitions(r *kv.Reader, id logicalcluster.ID) (prefixes []kv.Prefix, _ error) {
	exports, err := s.allExports.Get(r, s.Exports.Resource.In(id, ""))
	for _, export := range exports {
		prefixes = append(prefixes, exportRef{export.Status.IdentityHash, id, export.Name}.blobs())
	}
	return prefixes, err
}

// deleteBlobs deletes the definitions that keep does not name, for as long as still holds.
func deleteBlobs(job *jobs.Job, ref exportRef, keep *publishedExport, still func(*kv.Tx) (bool, error)) error {
	for blob, err := range job.Scan(ref.blobs()) {
		if err != nil {
			return err
		}
		if slices.ContainsFunc(keep.Resources, func(o exportedResource) bool { return ref.blobs().Key(o.Hash) == blob.Key }) {
			continue
		}
		err := job.Update(func(tx *kv.Tx) error {
			holds, err := still(tx)
			if holds {
				tx.Delete(blob.Key)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// withdraw notes in the published form of an export that it has been deleted.
func (s *Kinds) withdraw(tx *kv.Tx, ref exportRef) error {
	current, err := s.published.Get(&tx.Reader, ref.key())
	if err != nil {
		return err
	}
	s.retiring.AddAndRun(tx, ref.args()...)
	if current == nil {
		return nil
	}
	next := current.publishedExport
	next.Withdrawn = true
	return s.writePublished(tx, ref, &next)
}

// retire deletes the published form and the definitions of a deleted export, once its last binding has gone.
func (s *Kinds) retire(job *jobs.Job) error {
	ref := refOfArgs(job.Args)
	unused := func(tx *kv.Tx) (bool, error) {
		if offered, err := s.stillExists(&tx.Reader, ref); err != nil || offered {
			return false, err
		}
		return tx.Empty(ref.consumers())
	}
	var retired bool
	err := job.Update(func(tx *kv.Tx) (err error) {
		if retired, err = unused(tx); retired {
			tx.Delete(ref.key())
			tx.Delete(s.migrating.Key(ref.args()...))
		}
		return err
	})
	if err != nil || !retired {
		return err
	}
	return deleteBlobs(job, ref, &publishedExport{}, unused)
}

func (s *Kinds) stillExists(r *kv.Reader, ref exportRef) (bool, error) {
	if !s.deps.Placement.Owns(ref.cluster) {
		copied, err := r.Get(replication.Where(s.deps.Copies, ExportSet(ref.cluster, ref.name), ref.key()))
		return copied != nil, err
	}
	export, err := s.Export(r, ref.cluster, ref.name)
	return export != nil && export.Status.IdentityHash == ref.identity, err
}

// notifyConsumers has each binding of an export look at it again.
func (s *Kinds) notifyConsumers(job *jobs.Job) error {
	consumers := exportRef{cluster: logicalcluster.ID(job.Args[0]), name: job.Args[1]}.allConsumers()
	return job.Walk(consumers, func(entry *kv.Entry) error {
		binding := consumers.Split(entry.Key)[1:]
		err := job.Update(func(tx *kv.Tx) error { return s.catchUp(tx, logicalcluster.ID(binding[0]), binding[1]) })
		if err == nil {
			return nil
		}
		// One consumer's trouble must not hold up the others.
		klog.ErrorS(err, "A binding could not catch up with its export; it will be tried on its own",
			"cluster", binding[0], "binding", binding[1])
		return job.Update(func(tx *kv.Tx) error {
			s.rebinding.Add(tx, binding...)
			return nil
		})
	})
}

func (s *Kinds) catchUp(tx *kv.Tx, id logicalcluster.ID, binding string) error {
	if err := s.Reconsider(tx, id, binding); err != nil {
		return err
	}
	return s.deps.OnExportChange(tx, id)
}
