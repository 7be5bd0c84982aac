package jsontree

import (
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
)

// CanonicalMetadata reports whether metadata would come back the same from a conversion to ObjectMeta. It may say no although it would.
func CanonicalMetadata(metadata any) bool {
	return everyField(metadata, func(key string, value any) bool {
		switch key {
		case "name", "generateName", "namespace", "uid", "resourceVersion":
			return isWord(value)
		case "generation":
			generation, _ := value.(int64)
			return generation != 0
		case "deletionGracePeriodSeconds":
			return is[int64](value)
		case "creationTimestamp", "deletionTimestamp":
			return isTime(value)
		case "labels", "annotations":
			return everyField(value, func(key string, value any) bool { return utf8.ValidString(key) && isText(value) })
		case "finalizers":
			return everyItem(value, isText)
		case "ownerReferences":
			return everyItem(value, isOwnerReference)
		case "managedFields":
			return CanonicalManagedFields(value)
		}
		return false
	})
}

// CanonicalManagedFields is CanonicalMetadata for that one field, which must also pass the validation of metadata.
// Each entry then has an operation, an apiVersion, and a set of fields in the only format.
func CanonicalManagedFields(entries any) bool { return everyItem(entries, isManagedFieldsEntry) }

func isManagedFieldsEntry(entry any) bool {
	return hasFields(entry, "operation", "apiVersion", "fieldsType", "fieldsV1") && everyField(entry, func(key string, value any) bool {
		text, _ := value.(string)
		switch key {
		case "manager":
			return isWord(value) && len(validation.ValidateFieldManager(text, nil)) == 0
		case "operation":
			return text == string(metav1.ManagedFieldsOperationApply) || text == string(metav1.ManagedFieldsOperationUpdate)
		case "apiVersion", "subresource":
			return isWord(value) && len(text) <= validation.MaxSubresourceNameLength
		case "time":
			return isTime(value)
		case "fieldsType":
			return text == "FieldsV1"
		case "fieldsV1":
			return isFieldSet(value)
		}
		return false
	})
}

func isFieldSet(value any) bool {
	set, _ := value.(map[string]any)
	for key, below := range set {
		if !utf8.ValidString(key) || !isFieldSet(below) {
			return false
		}
	}
	return set != nil
}

func isOwnerReference(reference any) bool {
	return hasFields(reference, "apiVersion", "kind", "name", "uid") && everyField(reference, func(key string, value any) bool {
		switch key {
		case "apiVersion", "kind", "name", "uid":
			return isText(value)
		case "controller", "blockOwnerDeletion":
			return is[bool](value)
		}
		return false
	})
}

// isTime wants whole seconds in UTC, from the Unix epoch on. Such times sort as their texts do.
func isTime(value any) bool {
	text, _ := value.(string)
	parsed, err := time.Parse(time.RFC3339, text)
	var room [32]byte
	return err == nil && parsed.Unix() >= 0 && string(parsed.UTC().AppendFormat(room[:0], time.RFC3339)) == text
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func isText(value any) bool {
	text, ok := value.(string)
	return ok && utf8.ValidString(text)
}

// isWord refuses the empty text, which the conversion drops.
func isWord(value any) bool { return isText(value) && value != "" }

func hasFields(value any, keys ...string) bool {
	object, _ := value.(map[string]any)
	for _, key := range keys {
		if object[key] == nil {
			return false
		}
	}
	return true
}

// everyField and everyItem refuse an empty map or list, which the conversion drops.
func everyField(value any, holds func(key string, value any) bool) bool {
	object, _ := value.(map[string]any)
	for key, field := range object {
		if !holds(key, field) {
			return false
		}
	}
	return len(object) > 0
}

func everyItem(value any, holds func(item any) bool) bool {
	list, _ := value.([]any)
	for _, item := range list {
		if !holds(item) {
			return false
		}
	}
	return len(list) > 0
}
