package exports

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"

	"k8s.io/utils/ptr"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

// carried keeps the annotations that the server acts on. Others, such as a
// generator's version, would make a new schema where nothing has changed.
func carried(annotations map[string]string) map[string]string {
	kept := map[string]string{}
	for _, key := range []string{
		apiextensionsv1.KubeAPIApprovedAnnotation, crdtypes.InternalAnnotation, crdtypes.ColumnExpressionsAnnotation,
	} {
		if value, ok := annotations[key]; ok {
			kept[key] = value
		}
	}
	return kept
}

func schemaOf(crd *crdtypes.CustomResourceDefinition) (*apisv1alpha1.APIResourceSchema, error) {
	schema, err := apiexport.SchemaOf(&customresource.Definition{Spec: crd.Spec})
	if err != nil {
		return nil, err
	}
	schema.SetGroupVersionKind(apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema"))
	schema.Annotations = crd.Annotations
	if conversion := crd.Spec.Conversion; conversion.Webhook != nil || len(crd.Spec.Versions) > 1 {
		schema.Spec.Conversion = &apisv1alpha1.Conversion{Strategy: conversion.Strategy}
		if hook := conversion.Webhook; hook != nil {
			schema.Spec.Conversion.Webhook = &apisv1alpha1.WebhookConversion{
				ConversionReviewVersions: hook.ConversionReviewVersions,
				ClientConfig: &apisv1alpha1.WebhookClientConfig{
					URL: ptr.Deref(hook.ClientConfig.URL, ""), CABundle: hook.ClientConfig.CABundle,
				},
			}
		}
	}
	hash, err := fingerprint(schema)
	if err != nil {
		return nil, err
	}
	return schema, Rename(schema, "v"+hash[:10])
}

var schemaPrefix = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)

// Rename gives a schema's name another prefix.
func Rename(schema *apisv1alpha1.APIResourceSchema, prefix string) error {
	if !schemaPrefix.MatchString(prefix) {
		return fmt.Errorf("%q cannot start a schema's name: use lower-case letters, digits and hyphens, starting with a letter, as in v2",
			prefix)
	}
	schema.Name = prefix + "." + resourceName(schema)
	return nil
}

func resourceName(schema *apisv1alpha1.APIResourceSchema) string {
	return customresource.DefinitionName(schema.Spec.Group, schema.Spec.Names.Plural)
}

// fingerprint is the same for schemas that serve the same, whatever their names and however their JSON is spelled.
func fingerprint(schema *apisv1alpha1.APIResourceSchema) (string, error) {
	definition, err := apiexport.DefinitionOf(schema)
	if err != nil {
		return "", err
	}
	content, err := json.Marshal([]any{definition.Spec, definition.NameValidation, carried(schema.Annotations)})
	return fmt.Sprintf("%x", sha256.Sum256(content)), err
}

func same(a, b *apisv1alpha1.APIResourceSchema) (bool, error) {
	first, err := fingerprint(a)
	if err != nil {
		return false, err
	}
	second, err := fingerprint(b)
	return first == second, err
}

// definitionOf takes nil for a schema that has no APIConversion.
func definitionOf(schema *apisv1alpha1.APIResourceSchema, conversion *apisv1alpha1.APIConversion) (*customresource.Definition, error) {
	definition, err := apiexport.DefinitionOf(schema)
	if err == nil && conversion != nil {
		definition.Conversions = conversion.Spec.Conversions
	}
	return definition, err
}
