package admissionregistration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func prepareStatus(_ context.Context, next, old *validatingPolicy) {
	next.Spec = old.Spec
	metav1.ResetObjectMetaForStatus(next, old)
}

func validateStatus(_ context.Context, next, _ *validatingPolicy) (errs field.ErrorList) {
	path := field.NewPath("status")
	if checked := next.Status.TypeChecking; checked != nil {
		for i, warning := range checked.ExpressionWarnings {
			at := path.Child("typeChecking", "expressionWarnings").Index(i)
			if warning.Warning == "" {
				errs = append(errs, field.Required(at.Child("warning"), ""))
			}
			if ref := strings.TrimSpace(warning.FieldRef); ref == "" {
				errs = append(errs, field.Required(at.Child("fieldRef"), ""))
			} else if err := jsonpath.New("spec").Parse("{" + ref + "}"); err != nil {
				errs = append(errs, field.Invalid(at.Child("fieldRef"), ref, "invalid JSONPath: "+err.Error()))
			}
		}
	}
	return append(errs, metavalidation.ValidateConditions(next.Status.Conditions, path.Child("conditions"))...)
}

// keepStatus has each generation of a policy type-checked, inside the request that makes it.
func (k *Kinds) keepStatus() {
	k.typeChecking = k.deps.Jobs.Register("policy-types", k.checkTypes)
	kinds.SetStorageHooks(k.deps.Registry, k.ValidatingPolicies, object.Hooks[validatingPolicy]{
		OnWrite: func(tx *kv.Tx, cluster logicalcluster.ID, old, next *validatingPolicy) error {
			if old == nil || old.Generation != next.Generation {
				k.typeChecking.AddAndRun(tx, string(cluster), next.Name)
			}
			return nil
		},
	})
}

func (k *Kinds) checkTypes(job *jobs.Job) error {
	cluster, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	policy, err := k.ValidatingPolicies.Get(job.Reader, cluster, "", name)
	if err != nil || policy == nil {
		return err
	}
	entries, err := k.deps.Catalog.List(job.Reader, cluster)
	if err != nil {
		return err
	}
	types := &servedTypes{reader: job.Reader, entries: entries}
	warnings := (&validating.TypeChecker{SchemaResolver: types, RestMapper: types.mapper()}).Check(policy)
	if types.failure != nil {
		return types.failure
	}
	return job.Update(func(tx *kv.Tx) error {
		// If the policy has changed meanwhile, the job has been added again.
		if current, err := job.Current(tx); err != nil || !current {
			return err
		}
		return errors.Join(job.Finish(tx), k.ValidatingPolicies.Edit(tx, cluster, "", name, func(p *validatingPolicy) error {
			p.Status.ObservedGeneration, p.Status.TypeChecking = policy.Generation, &v1.TypeChecking{ExpressionWarnings: warnings}
			return nil
		}))
	})
}

// servedTypes shows a workspace's kinds to the upstream type checker.
type servedTypes struct {
	reader  *kv.Reader
	entries []*catalog.Entry
	// failure keeps what the checker would pass over in silence.
	failure error
}

func (s *servedTypes) mapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, entry := range s.entries {
		for _, version := range entry.Versions {
			in := schema.GroupVersion{Group: entry.Group, Version: version.Name}
			// The checker does not ask for the scope.
			mapper.AddSpecific(in.WithKind(entry.Names.Kind), in.WithResource(entry.Names.Plural),
				in.WithResource(entry.Names.Singular), meta.RESTScopeRoot)
		}
	}
	return mapper
}

// ResolveSchema implements resolver.SchemaResolver.
func (s *servedTypes) ResolveSchema(kind schema.GroupVersionKind) (*spec.Schema, error) {
	if i := slices.IndexFunc(s.entries, serving(kind)); i >= 0 {
		entry := s.entries[i]
		schemas, err := Schemas(s.reader, entry, kind.Version)
		if err != nil {
			s.failure = err
			return nil, err
		}
		for name, candidate := range schemas {
			if describes(candidate, kind) {
				return resolver.PopulateRefs(func(ref string) (*spec.Schema, bool) {
					found, ok := schemas[strings.TrimPrefix(ref, "#/components/schemas/")]
					return found, ok
				}, name)
			}
		}
	}
	return nil, fmt.Errorf("%s: %w", kind, resolver.ErrSchemaNotFound)
}

func describes(candidate *spec.Schema, kind schema.GroupVersionKind) bool {
	var kinds []metav1.GroupVersionKind
	// The builders give the extension several Go types, which all have the same JSON.
	encoded, err := json.Marshal(candidate.Extensions["x-kubernetes-group-version-kind"])
	return err == nil && json.Unmarshal(encoded, &kinds) == nil && slices.Contains(kinds, metav1.GroupVersionKind(kind))
}
