package core

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

func (k *Kinds) serveConfigMaps() error {
	k.publishRootCA()
	return kinds.Serve(k.deps.Registry, catalog.Content, builtin.Kind[corev1.ConfigMap]{
		GroupVersion: corev1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "configmaps", Singular: "configmap", ShortNames: []string{"cm"}},
		Namespaced:   true,
		List:         &corev1.ConfigMapList{},
		Store:        k.ConfigMaps,
		Behaviour:    builtin.Behaviour[corev1.ConfigMap]{Validate: validateConfigMap},
		Columns: []metav1.TableColumnDefinition{
			{Name: "Data", Type: "string", Description: corev1.ConfigMap{}.SwaggerDoc()["data"]}, builtin.AgeColumn,
		},
		Cells: func(cm *corev1.ConfigMap) []any {
			return []any{int64(len(cm.Data) + len(cm.BinaryData)), builtin.Age(cm)}
		},
	})
}

func validateConfigMap(_ context.Context, next, old *corev1.ConfigMap) field.ErrorList {
	var errs field.ErrorList
	if old != nil {
		errs = validateImmutable(next.Immutable, old.Immutable, map[string]bool{
			"data": !maps.Equal(next.Data, old.Data), "binaryData": !sameBytes(next.BinaryData, old.BinaryData),
		})
	}
	errs = append(errs, builtin.ValidateMeta(next, true, apivalidation.NameIsDNSSubdomain)...)
	textSize, textErrs := validateEntries(field.NewPath("data"), next.Data)
	binarySize, binaryErrs := validateEntries(field.NewPath("binaryData"), next.BinaryData)
	errs = append(append(errs, textErrs...), binaryErrs...)
	for key := range next.Data {
		if _, twice := next.BinaryData[key]; twice {
			errs = append(errs, field.Invalid(field.NewPath("data").Key(key), key, "duplicate of key present in binaryData"))
		}
	}
	if textSize+binarySize > corev1.MaxSecretSize {
		errs = append(errs, field.TooLong(field.NewPath(""), "", corev1.MaxSecretSize))
	}
	return errs
}

// validateEntries checks the keys of a ConfigMap or Secret, and adds up the sizes of the values.
func validateEntries[V string | []byte](path *field.Path, entries map[string]V) (size int, errs field.ErrorList) {
	for key, value := range entries {
		for _, problem := range validation.IsConfigMapKey(key) {
			errs = append(errs, field.Invalid(path.Key(key), key, problem))
		}
		size += len(value)
	}
	return size, errs
}

// validateImmutable refuses the changed fields of an object that was marked immutable.
func validateImmutable(is, was *bool, changed map[string]bool) (errs field.ErrorList) {
	if was == nil || !*was {
		return nil
	}
	const frozen = "field is immutable when `immutable` is set"
	if is == nil || !*is {
		errs = append(errs, field.Forbidden(field.NewPath("immutable"), frozen))
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if changed[name] {
			errs = append(errs, field.Forbidden(field.NewPath(name), frozen))
		}
	}
	return errs
}

func sameBytes(a, b map[string][]byte) bool { return maps.EqualFunc(a, b, slices.Equal) }
