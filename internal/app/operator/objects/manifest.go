package objects

import (
	"encoding/base64"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// identity is a target within its workspace, whatever its version.
type identity struct {
	schema.GroupKind
	namespace, name string
}

func identityOf(manifest *unstructured.Unstructured) identity {
	return identity{manifest.GroupVersionKind().GroupKind(), manifest.GetNamespace(), manifest.GetName()}
}

func recordedIdentity(target *v1alpha1.Target) identity {
	return identity{schema.FromAPIVersionAndKind(target.APIVersion, target.Kind).GroupKind(), target.Namespace, target.Name}
}

func (id identity) String() string {
	if id.namespace == "" {
		return id.GroupKind.String() + " " + id.name
	}
	return id.GroupKind.String() + " " + id.namespace + "/" + id.name
}

func isSecret(kind schema.GroupKind) bool { return kind == host.Secrets.GroupKind() }

// manifestOf returns what is to be applied.
func manifestOf(obj *v1alpha1.WorkspaceObject) (*unstructured.Unstructured, error) {
	manifest := &unstructured.Unstructured{}
	if json.Unmarshal(obj.Spec.Manifest.Raw, &manifest.Object) != nil ||
		manifest.GetName() == "" || manifest.GroupVersionKind().Version == "" {
		return nil, errors.New("the manifest needs apiVersion, kind and metadata.name")
	}
	// A manifest that was saved from a server has these, and they would be preconditions or be refused.
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(manifest.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(manifest.Object, "metadata", "annotations", creatorAnnotation)
	if _, _, err := unstructured.NestedNullCoercingStringMap(manifest.Object, "metadata", "annotations"); err != nil {
		return nil, errors.New("every value of metadata.annotations must be a string")
	}
	if isSecret(manifest.GroupVersionKind().GroupKind()) {
		return manifest, foldStringData(manifest.Object)
	}
	return manifest, nil
}

// foldStringData moves a Secret's stringData to data, as the server would; there an apply
// would neither own it nor ever remove it. It refuses other types, since a server logs such a value.
func foldStringData(secret map[string]any) error {
	data := map[string]any{}
	for _, field := range []string{"data", "stringData"} {
		if secret[field] == nil {
			continue
		}
		values, _, err := unstructured.NestedStringMap(secret, field)
		if err != nil {
			return fmt.Errorf("every value of %s must be a string", field)
		}
		for key, value := range values {
			if field == "stringData" {
				value = base64.StdEncoding.EncodeToString([]byte(value))
			}
			data[key] = value
		}
		delete(secret, field)
	}
	if len(data) > 0 {
		secret["data"] = data
	}
	return nil
}

// fieldManager is the WorkspaceObject's name in the target's managedFields.
func fieldManager(obj *v1alpha1.WorkspaceObject) string {
	const longest = 128
	name := host.FieldManager + "/" + obj.Namespace + "/" + obj.Name
	if digest := host.Digest(name); len(name) > longest {
		return name[:longest-len(digest)] + digest
	}
	return name
}
