package sharing

import (
	"errors"
	"fmt"

	stock "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/warning"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/apiextensions"
	"github.com/coppice-dev/coppice/internal/compat"
	"github.com/coppice-dev/coppice/internal/custom"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/store"
)

// warningBudget stays below the 4,096 characters after which the library drops warnings without a word.
const warningBudget = 3600

// advice sends the warnings of one request, and counts those for which there is no room.
type advice struct {
	*store.Reader
	spent, omitted int
}

func (a *advice) add(text string) {
	if a.spent += len(text); a.spent > warningBudget {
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

// warnOfExport names what the export's schemas break, compared with what its consumers have.
func (s *Sharing) warnOfExport(r *store.Reader, id logical.ID, export *apis.APIExport) error {
	current, err := s.lastPublished(r, id, export)
	if err != nil || current == nil {
		return err
	}
	a := &advice{Reader: r}
	defer a.close()
	for _, listed := range export.Spec.Resources {
		apiSchema, err := s.Schemas.Get(r, id, "", listed.Schema)
		if err == nil && apiSchema != nil {
			err = s.compare(a, current, apiSchema)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// warnOfSchema is warnOfExport for a new schema that an export already points at.
func (s *Sharing) warnOfSchema(r *store.Reader, id logical.ID, apiSchema *apisv1alpha1.APIResourceSchema) error {
	exports, err := s.allExports.Get(r, s.Exports.Resource.In(id, ""))
	if err != nil {
		return err
	}
	a := &advice{Reader: r}
	defer a.close()
	for _, export := range exports {
		if !lists(export, apiSchema.Name) {
			continue
		}
		current, err := s.lastPublished(r, id, export)
		if err == nil && current != nil {
			err = s.compare(a, current, apiSchema)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lastPublished also finds the record that a new export is about to take over from a deleted one. It may be nil.
func (s *Sharing) lastPublished(r *store.Reader, id logical.ID, export *apis.APIExport) (*published, error) {
	identity := export.Status.IdentityHash
	if identity == "" {
		ref := s.secretOf(id, export)
		secret, err := s.core.Secrets.Get(r, id, ref.Namespace, ref.Name)
		if err != nil || secret == nil {
			return nil, err
		}
		identity = identityOf(secret)
	}
	return s.records.Get(r, exportRef{identity, id, export.Name}.key())
}

func (s *Sharing) compare(a *advice, current *published, apiSchema *apisv1alpha1.APIResourceSchema) error {
	resource := schema.GroupResource{Group: apiSchema.Spec.Group, Resource: apiSchema.Spec.Names.Plural}
	existing := current.offer(resource)
	if existing == nil || existing.SchemaUID == apiSchema.UID {
		return nil
	}
	previous, errPrevious := current.ref.definition(a.Reader, existing)
	next, errNext := s.definitionFor(a.Reader, current.ref, apiSchema, nil)
	if err := errors.Join(errPrevious, errNext); err != nil || previous == nil {
		return err
	}
	for _, change := range compat.Breaking(forComparison(previous), forComparison(next)) {
		a.add(fmt.Sprintf("breaking change to %s: %s", resource, change))
	}
	if previous.Spec.Scope != next.Spec.Scope {
		a.add(fmt.Sprintf("consumers of %s keep the schema %s, since a new scope would strand their objects", resource, existing.SchemaName))
	}
	return nil
}

// forComparison presents an APIConversion as a webhook: either may move fields between versions.
func forComparison(d *custom.Definition) *stock.CustomResourceDefinitionSpec {
	spec := &(&apiextensions.CustomResourceDefinition{Spec: d.Spec}).Stock().Spec
	if len(d.Conversions) > 0 {
		spec.Conversion = &stock.CustomResourceConversion{Strategy: stock.WebhookConverter}
	}
	return spec
}
