package versions

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
)

var (
	exportClaims  = claimList{path: []string{"spec", "permissionClaims"}, older: olderClaims, newer: "permission-claims"}
	bindingClaims = []claimList{
		{[]string{"spec", "permissionClaims"}, true, olderClaims, "acceptable-permission-claims"},
		{
			[]string{"status", "appliedPermissionClaims"}, true,
			"v1alpha1-status-applied-permission-claims", "status-applied-permission-claims",
		},
		{
			[]string{"status", "exportPermissionClaims"}, false,
			"v1alpha1-status-export-permission-claims", "status-export-permission-claims",
		},
	}
)

// Binding moves the content of an APIBinding to the other version.
func Binding(u *unstructured.Unstructured, to string) error {
	for _, list := range bindingClaims {
		if err := list.convert(u, to); err != nil {
			return err
		}
	}
	return nil
}

// Export moves the content of an APIExport to the other version.
func Export(u *unstructured.Unstructured, to string) error {
	if err := exportClaims.convert(u, to); err != nil {
		return err
	}
	var virtual []v1alpha2.ResourceSchema
	if to == v1alpha1.SchemeGroupVersion.Version {
		err := replaceList(u, "resources", "latestResourceSchemas", func(resource v1alpha2.ResourceSchema) string {
			if resource.Storage.Virtual != nil {
				virtual = append(virtual, resource)
			}
			return resource.Schema
		})
		return cmp.Or(err, reannotate(u, virtual, virtualAnnotation, virtualAnnotation))
	}
	if text, ok := u.GetAnnotations()[virtualAnnotation]; ok {
		if err := json.Unmarshal([]byte(text), &virtual); err != nil {
			return fmt.Errorf("the annotation %s is malformed: %w", virtualAnnotation, err)
		}
	}
	err := replaceList(u, "latestResourceSchemas", "resources", func(schema string) v1alpha2.ResourceSchema {
		resource := resourceOf(schema)
		for _, kept := range virtual {
			if kept.Name == resource.Name && kept.Group == resource.Group && kept.Storage.Virtual != nil {
				resource.Storage = v1alpha2.ResourceStorage{Virtual: kept.Storage.Virtual}
			}
		}
		return resource
	})
	return cmp.Or(err, reannotate(u, []claim{}, virtualAnnotation, virtualAnnotation))
}

// virtualAnnotation keeps the resources with virtual storage, which v1alpha1 cannot say.
const virtualAnnotation = annotationDomain + "resource-schemas"

// resourceOf reads <prefix>.<plural>.<group>. Admission refuses what it makes of any other name.
func resourceOf(schema string) v1alpha2.ResourceSchema {
	_, name, _ := strings.Cut(schema, ".")
	plural, group, _ := strings.Cut(name, ".")
	if group == "core" {
		group = ""
	}
	return v1alpha2.ResourceSchema{
		Name: plural, Group: group, Schema: schema, Storage: v1alpha2.ResourceStorage{CRD: &v1alpha2.CRDStorage{}},
	}
}

func replaceList[From, To any](u *unstructured.Unstructured, from, to string, convert func(From) To) error {
	var items []From
	if present, err := read(u, &items, "spec", from); err != nil || !present {
		return err
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	unstructured.RemoveNestedField(u.Object, "spec", from)
	return write(u, converted, "spec", to)
}
