package authoring

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

// SchemaOf returns the schema of a defaulted CRD, named by its content.
func SchemaOf(crd *crdtypes.CustomResourceDefinition) (*apisv1alpha1.APIResourceSchema, error) {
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
	schema.Name = "v" + hash[:10] + "." + customresource.DefinitionName(crd.Spec.Group, crd.Spec.Names.Plural)
	return schema, nil
}

// Carried keeps the annotations that the server acts on. Others, such as a
// generator's version, would make a new schema where nothing has changed.
func Carried(annotations map[string]string) map[string]string {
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

// fingerprint is the same for schemas that serve the same, whatever their names and however their JSON is spelled.
func fingerprint(schema *apisv1alpha1.APIResourceSchema) (string, error) {
	definition, err := apiexport.DefinitionOf(schema)
	if err != nil {
		return "", err
	}
	content, err := json.Marshal([]any{definition.Spec, definition.NameValidation, Carried(schema.Annotations)})
	return fmt.Sprintf("%x", sha256.Sum256(content)), err
}

// Same reports whether two schemas serve the same.
func Same(a, b *apisv1alpha1.APIResourceSchema) (bool, error) {
	first, err := fingerprint(a)
	if err != nil {
		return false, err
	}
	second, err := fingerprint(b)
	return first == second, err
}

var versionName = regexp.MustCompile(`^v[1-9][0-9]*([a-z]+[1-9][0-9]*)?$`)

// Unshareable names what a CRD may have, but a schema may not.
func Unshareable(crd *crdtypes.CustomResourceDefinition) (problems field.ErrorList) {
	spec := field.NewPath("spec")
	for i, version := range crd.Spec.Versions {
		if !versionName.MatchString(version.Name) {
			problems = append(problems,
				field.Invalid(spec.Child("versions").Index(i).Child("name"), version.Name, "must be like v1 or v2beta1"))
		}
	}
	if hook := crd.Spec.Conversion.Webhook; hook != nil && hook.ClientConfig != nil && hook.ClientConfig.Service != nil {
		problems = append(problems, field.Forbidden(spec.Child("conversion", "webhook", "clientConfig", "service"),
			"workspaces have no Services: give the webhook's url instead"))
	}
	return problems
}
