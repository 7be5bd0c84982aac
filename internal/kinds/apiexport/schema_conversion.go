package apiexport

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/warning"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/conversion"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func (s *Kinds) installConversions() {
	kinds.SetAdmissionHooks(s.deps.Registry, s.Conversions, admissionchain.Hooks[apisv1alpha1.APIConversion]{Validate: s.admitConversion})
}

// admitConversion checks the rules against their schema if that exists yet. If not, publishing does.
func (s *Kinds) admitConversion(r *admissionchain.Request[apisv1alpha1.APIConversion]) error {
	if r.New == nil {
		return nil
	}
	_, errs := conversion.Compile(r.New.Spec.Conversions, nil)
	switch apiSchema, err := s.Schemas.Get(r.Reader, r.Cluster, "", r.New.Name); {
	case err != nil:
		return err
	case apiSchema == nil:
		warning.AddWarning(r.Context(), "", "there is no APIResourceSchema of this name yet, so the conversions have no effect")
	case callsWebhook(apiSchema):
		warning.AddWarning(r.Context(), "", "the APIResourceSchema of this name converts by webhook, so the conversions have no effect")
	default:
		definition, err := DefinitionOf(apiSchema)
		if err != nil {
			return err
		}
		definition.Conversions = r.New.Spec.Conversions
		errs = definition.CheckConversions()
		if len(errs) > 0 || (r.Old != nil && equality.Semantic.DeepEqual(r.Old.Spec, r.New.Spec)) {
			break
		}
		return s.eachReplacement(r.Reader, r.Cluster, apiSchema, func(p *replacement) error {
			if p.existing.SchemaUID != apiSchema.UID {
				return nil // the schema is being held back, and this may be one of several steps to mend that
			}
			p.next = definition
			return s.refuseDamage(r.Reader, r.Attributes, p)
		})
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(r.GetKind().GroupKind(), r.New.Name, errs)
	}
	return nil
}

func callsWebhook(apiSchema *apisv1alpha1.APIResourceSchema) bool {
	return apiSchema.Spec.Conversion != nil && apiSchema.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
}

// definitionFor returns a schema with its conversions. Those that have been
// published outlast their APIConversion: without them, writes would lose fields.
func (s *Kinds) definitionFor(
	r *kv.Reader, ref exportRef, apiSchema *apisv1alpha1.APIResourceSchema, existing *exportedResource,
) (*customresource.Definition, error) {
	definition, err := DefinitionOf(apiSchema)
	if err != nil {
		return nil, err
	}
	definition.SecretWebhook = callsWebhook(apiSchema)
	if definition.SecretWebhook {
		return definition, nil
	}
	switch found, err := s.Conversions.Get(r, ref.cluster, "", apiSchema.Name); {
	case err != nil:
		return nil, err
	case found != nil:
		definition.Conversions = found.Spec.Conversions
	case existing != nil && existing.SchemaUID == apiSchema.UID && len(apiSchema.Spec.Versions) > 1:
		previous, err := ref.definition(r, existing)
		if err != nil {
			return nil, err
		}
		if previous == nil {
			return nil, customresource.ErrOutdated
		}
		definition.Conversions = previous.Conversions
	}
	return definition, nil
}
