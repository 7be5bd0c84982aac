package apiexport

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/printercolumns"
)

var schemaPrefix = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)

func (s *Kinds) installSchemas() {
	kinds.SetAdmissionHooks(s.deps.Registry, s.Schemas, admissionchain.Hooks[apisv1alpha1.APIResourceSchema]{
		Validate: s.admitSchema, Writable: []string{egress.TrustAnnotation},
		Mutate: admissionchain.MarkTrustedWebhooks(func(schema *apisv1alpha1.APIResourceSchema) (*apisv1alpha1.Conversion, []string) {
			spec := crdtypes.Spec{Conversion: conversionOf(schema.Spec.Conversion)}
			return schema.Spec.Conversion, spec.WebhookURLs()
		}),
	})
}

func (s *Kinds) admitSchema(r *admissionchain.Request[apisv1alpha1.APIResourceSchema]) error {
	if r.New == nil {
		return nil
	}
	if r.Old != nil && !equality.Semantic.DeepEqual(r.New.Spec, r.Old.Spec) {
		return r.Forbid("%w", field.Invalid(field.NewPath("spec"), field.OmitValueType{},
			"is immutable: publish a schema with another prefix"))
	}
	crd, err := crdOf(r.New)
	if err != nil {
		return r.Forbid("%w", field.Invalid(field.NewPath("spec", "versions"), field.OmitValueType{}, err.Error()))
	}
	var old *crdtypes.CustomResourceDefinition
	if r.Old != nil {
		old = &crdtypes.CustomResourceDefinition{ObjectMeta: r.Old.ObjectMeta, Spec: crd.Spec}
	} else if errs := validateSchema(r.Context(), r.New, crd); len(errs) > 0 {
		return r.Forbid("%w", errs.ToAggregate())
	}
	// The refusals above are kcp's, with its 403. These are the same as for a CRD.
	if errs := printercolumns.Validate(r.Context(), crd, old); len(errs) > 0 {
		return apierrors.NewInvalid(apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema").GroupKind(), r.New.Name, errs)
	}
	if r.Old != nil {
		return nil
	}
	return s.warnOfSchema(r.Reader, r.Cluster, r.New)
}

// validateSchema holds a schema to the rules of the CRD that it stands for.
func validateSchema(
	ctx context.Context, schema *apisv1alpha1.APIResourceSchema, crd *crdtypes.CustomResourceDefinition,
) (errs field.ErrorList) {
	if prefix, ok := strings.CutSuffix(schema.Name, "."+crd.Name); !ok || !schemaPrefix.MatchString(prefix) {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), schema.Name,
			fmt.Sprintf("must be <prefix>.%s, with a prefix that matches %s", crd.Name, schemaPrefix)))
	}
	if len(schema.Spec.Versions) > 1 && schema.Spec.Conversion == nil {
		errs = append(errs, field.Required(field.NewPath("spec", "conversion"), "must be given when there are several versions"))
	}
	return append(errs, customresource.ValidateUpstream(ctx, crd, nil)...)
}

// DefinitionOf returns what a schema and its annotations say, in the form that is compiled.
func DefinitionOf(schema *apisv1alpha1.APIResourceSchema) (*customresource.Definition, error) {
	crd, err := crdOf(schema)
	if err != nil {
		return nil, err
	}
	d := &customresource.Definition{Spec: crd.Spec}
	if schema.Spec.NameValidation == customresource.PathSegmentNames {
		d.NameValidation = customresource.PathSegmentNames
	}
	d.Annotate(schema.Annotations)
	return d, nil
}

// crdOf returns the CRD that a schema stands for.
func crdOf(schema *apisv1alpha1.APIResourceSchema) (*crdtypes.CustomResourceDefinition, error) {
	from := &schema.Spec
	crd := &crdtypes.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: customresource.DefinitionName(from.Group, from.Names.Plural), Annotations: schema.Annotations},
		Spec:       crdtypes.Spec{Group: from.Group, Names: from.Names, Scope: from.Scope, Conversion: conversionOf(from.Conversion)},
	}
	for _, v := range from.Versions {
		props := &apiextensionsv1.JSONSchemaProps{}
		if err := utiljson.Unmarshal(v.Schema.Raw, props); err != nil {
			return nil, fmt.Errorf("the schema of %s is malformed: %w", v.Name, err)
		}
		crd.Spec.Versions = append(crd.Spec.Versions, crdtypes.Version{
			Name: v.Name, Served: v.Served, Storage: v.Storage, Deprecated: v.Deprecated, DeprecationWarning: v.DeprecationWarning,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: props}, Subresources: v.Subresources,
			AdditionalPrinterColumns: v.AdditionalPrinterColumns, SelectableFields: v.SelectableFields,
		})
	}
	crd.Status.StoredVersions = []string{crd.Spec.StorageVersion()}
	return crd, nil
}

func conversionOf(from *apisv1alpha1.Conversion) *apiextensionsv1.CustomResourceConversion {
	if from == nil || from.Webhook == nil {
		return &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	}
	webhook := &apiextensionsv1.WebhookConversion{ConversionReviewVersions: from.Webhook.ConversionReviewVersions}
	if client := from.Webhook.ClientConfig; client != nil {
		webhook.ClientConfig = &apiextensionsv1.WebhookClientConfig{URL: &client.URL, CABundle: client.CABundle}
	}
	return &apiextensionsv1.CustomResourceConversion{Strategy: from.Strategy, Webhook: webhook}
}

// SchemaOf is the inverse of DefinitionOf, for a definition that needs no
// conversion webhook. The schema's name starts with a hash of its content.
func SchemaOf(d *customresource.Definition) (*apisv1alpha1.APIResourceSchema, error) {
	source, err := d.Source()
	if err != nil {
		return nil, err
	}
	schema := &apisv1alpha1.APIResourceSchema{
		ObjectMeta: metav1.ObjectMeta{
			Name: "v" + source.Hash()[:10] + "." + customresource.DefinitionName(d.Spec.Group, d.Spec.Names.Plural),
		},
		Spec: apisv1alpha1.APIResourceSchemaSpec{Group: d.Spec.Group, Names: d.Spec.Names, Scope: d.Spec.Scope},
	}
	if d.Internal {
		schema.Annotations = map[string]string{crdtypes.InternalAnnotation: "true"}
	}
	for _, v := range d.Spec.Versions {
		raw, err := json.Marshal(v.Schema.OpenAPIV3Schema)
		if err != nil {
			return nil, err
		}
		schema.Spec.Versions = append(schema.Spec.Versions, apisv1alpha1.APIResourceVersion{
			Name: v.Name, Served: v.Served, Storage: v.Storage, Deprecated: v.Deprecated, DeprecationWarning: v.DeprecationWarning,
			Schema: runtime.RawExtension{Raw: raw}, Subresources: v.Subresources,
			AdditionalPrinterColumns: v.AdditionalPrinterColumns, SelectableFields: v.SelectableFields,
		})
	}
	return schema, nil
}
