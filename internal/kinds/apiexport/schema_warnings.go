package apiexport

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/warning"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// warningBudget stays below the 4,096 characters after which the library drops warnings without a word.
const warningBudget = 3600

// advice sends the warnings of one request, and counts those for which there is no room.
type advice struct {
	*kv.Reader
	spent, omitted int
}

func (a *advice) add(text string) {
	a.spent += len(text)
	if a.spent > warningBudget {
		a.omitted++
		return
	}
	warning.AddWarning(a.Context(), "", text)
}

func (a *advice) close() {
	if a.omitted > 0 {
		warning.AddWarning(a.Context(), "", fmt.Sprintf("and %d more breaking changes, which coppice export --dry-run lists", a.omitted))
	}
}

// admitResources refuses schemas that would damage what the export's consumers have stored, and warns of all else that they break.
func (s *Kinds) admitResources(r *admissionchain.Request[apis.APIExport]) error {
	current, err := s.lastPublished(r.Reader, r.Cluster, r.New)
	if err != nil || current == nil {
		return err
	}
	var replacements []*replacement
	for _, listed := range r.New.Spec.Resources {
		if r.Old != nil && lists(r.Old, listed.Schema) {
			continue
		}
		apiSchema, err := s.Schemas.Get(r.Reader, r.Cluster, "", listed.Schema)
		if err != nil {
			return err
		}
		p, err := s.replacementBy(r.Reader, current, r.New, apiSchema)
		if err != nil {
			return err
		}
		if p != nil {
			replacements = append(replacements, p)
		}
	}
	a := &advice{Reader: r.Reader}
	defer a.close()
	for _, p := range replacements {
		if err := s.refuseDamage(r.Reader, r.Attributes, p); err != nil {
			return err
		}
		if err := a.warnOf(p); err != nil {
			return err
		}
	}
	return nil
}

// warnOfSchema warns of a new schema that an export already points at. It is not refused, since its APIConversion may follow.
func (s *Kinds) warnOfSchema(r *kv.Reader, id logicalcluster.ID, apiSchema *apisv1alpha1.APIResourceSchema) error {
	a := &advice{Reader: r}
	defer a.close()
	return s.eachReplacement(r, id, apiSchema, a.warnOf)
}

// eachReplacement visits what the schema would replace in each export that lists it.
func (s *Kinds) eachReplacement(
	r *kv.Reader, id logicalcluster.ID, apiSchema *apisv1alpha1.APIResourceSchema, visit func(*replacement) error,
) error {
	exports, err := s.allExports.Get(r, s.Exports.Resource.In(id, ""))
	if err != nil {
		return err
	}
	for _, export := range exports {
		if !lists(export, apiSchema.Name) {
			continue
		}
		current, err := s.lastPublished(r, id, export)
		if err != nil {
			return err
		}
		p, err := s.replacementBy(r, current, export, apiSchema)
		if p != nil {
			err = visit(p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lastPublished also finds the published form that a new export is about to take over from a deleted one. It may be nil.
func (s *Kinds) lastPublished(r *kv.Reader, id logicalcluster.ID, export *apis.APIExport) (*loadedExport, error) {
	identity := export.Status.IdentityHash
	if identity == "" {
		ref := s.secretOf(id, export)
		secret, err := s.core.Secrets.Get(r, id, ref.Namespace, ref.Name)
		if err != nil || secret == nil {
			return nil, err
		}
		identity = identityOf(secret)
	}
	return s.published.Get(r, exportRef{identity, id, export.Name}.key())
}

// replacementBy returns nil if there is no published export, no schema, or no such resource in the export.
func (s *Kinds) replacementBy(
	r *kv.Reader, current *loadedExport, export *apis.APIExport, apiSchema *apisv1alpha1.APIResourceSchema,
) (*replacement, error) {
	if current == nil || apiSchema == nil {
		return nil, nil
	}
	existing := current.find(schema.GroupResource{Group: apiSchema.Spec.Group, Resource: apiSchema.Spec.Names.Plural})
	if existing == nil {
		return nil, nil
	}
	next, err := s.definitionFor(r, current.ref, apiSchema, existing)
	if err != nil {
		return nil, err
	}
	return &replacement{current.ref, existing, next, apiSchema.Name, AllowsLoss(export, apiSchema.Name)}, nil
}

func (a *advice) warnOf(p *replacement) error {
	previous, err := p.ref.definition(a.Reader, p.existing)
	if err != nil || previous == nil {
		return err
	}
	resource := p.existing.resource()
	for _, change := range customresource.Breaking(previous, p.next, union(p.existing.Stored, []string{p.existing.storage()})...) {
		a.add(fmt.Sprintf("breaking change to %s: %s", resource, change))
	}
	if previous.Spec.Scope != p.next.Spec.Scope {
		a.add(fmt.Sprintf("consumers of %s keep the schema %s, since a new scope would strand their objects",
			resource, p.existing.SchemaName))
	}
	return nil
}
