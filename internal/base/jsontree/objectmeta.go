package jsontree

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ObjectMeta returns what decoding the JSON of canonical metadata would. It returns nil for other metadata, and for that
// of an object which has owners or is being deleted.
func ObjectMeta(metadata map[string]any) *metav1.ObjectMeta {
	if !CanonicalMetadata(metadata) || metadata["ownerReferences"] != nil || metadata["deletionTimestamp"] != nil ||
		metadata["deletionGracePeriodSeconds"] != nil {
		return nil
	}
	meta := &metav1.ObjectMeta{
		Name: Text(metadata, "name"), GenerateName: Text(metadata, "generateName"), Namespace: Text(metadata, "namespace"),
		UID: types.UID(Text(metadata, "uid")), ResourceVersion: Text(metadata, "resourceVersion"),
		Labels: texts(metadata["labels"]), Annotations: texts(metadata["annotations"]),
	}
	meta.Generation, _ = metadata["generation"].(int64)
	if created := timeAt(metadata, "creationTimestamp"); created != nil {
		meta.CreationTimestamp = *created
	}
	finalizers, _ := metadata["finalizers"].([]any)
	for _, finalizer := range finalizers {
		meta.Finalizers = append(meta.Finalizers, finalizer.(string))
	}
	entries, _ := metadata["managedFields"].([]any)
	for _, item := range entries {
		entry, fields := item.(map[string]any), &metav1.FieldsV1{}
		encoded, err := Encode(entry["fieldsV1"].(map[string]any))
		if err != nil {
			return nil
		}
		fields.SetRawBytes(encoded)
		meta.ManagedFields = append(meta.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: Text(entry, "manager"), Operation: metav1.ManagedFieldsOperationType(Text(entry, "operation")),
			APIVersion: Text(entry, "apiVersion"), Subresource: Text(entry, "subresource"), Time: timeAt(entry, "time"),
			FieldsType: Text(entry, "fieldsType"), FieldsV1: fields,
		})
	}
	return meta
}

// Text returns a field of an object if it is a string, and else "".
func Text(object map[string]any, key string) string {
	text, _ := object[key].(string)
	return text
}

func texts(value any) map[string]string {
	object, _ := value.(map[string]any)
	if object == nil {
		return nil
	}
	result := make(map[string]string, len(object))
	for key := range object {
		result[key] = Text(object, key)
	}
	return result
}

// timeAt returns nil unless the field is a time.
func timeAt(object map[string]any, key string) *metav1.Time {
	parsed, err := time.Parse(time.RFC3339, Text(object, key))
	if err != nil {
		return nil
	}
	return &metav1.Time{Time: parsed.Local()}
}
