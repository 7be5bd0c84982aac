package object

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Annotate sets one annotation.
func Annotate(obj metav1.Object, key, value string) {
	obj.SetAnnotations(with(obj.GetAnnotations(), key, value))
}

// Label sets one label.
func Label(obj metav1.Object, key, value string) { obj.SetLabels(with(obj.GetLabels(), key, value)) }

func with(m map[string]string, key, value string) map[string]string {
	if m == nil {
		m = map[string]string{}
	}
	m[key] = value
	return m
}

// KeepAnnotations gives next the values that old has for keys which belong to
// the server. Where old is nil or lacks a key, next loses it.
func KeepAnnotations(old, next metav1.Object, keys ...string) {
	var kept map[string]string
	if old != nil {
		kept = old.GetAnnotations()
	}
	annotations := next.GetAnnotations()
	for _, key := range keys {
		if value, ok := kept[key]; ok {
			annotations = with(annotations, key, value)
		} else {
			delete(annotations, key)
		}
	}
	next.SetAnnotations(annotations)
}

// AddFinalizer adds a finalizer unless it is there.
func AddFinalizer(obj metav1.Object, finalizer string) {
	if !slices.Contains(obj.GetFinalizers(), finalizer) {
		obj.SetFinalizers(append(obj.GetFinalizers(), finalizer))
	}
}

// RemoveFinalizer removes a finalizer if it is there.
func RemoveFinalizer(obj metav1.Object, finalizer string) {
	obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(f string) bool { return f == finalizer }))
}

// Terminating reports whether the object has been asked to go.
func Terminating(obj metav1.Object) bool { return obj.GetDeletionTimestamp() != nil }

// SetDeletionTimestamp does to the metadata what a DELETE does to an object with finalizers.
func SetDeletionTimestamp(obj metav1.Object) {
	if Terminating(obj) {
		return
	}
	obj.SetDeletionTimestamp(new(metav1.Now().Rfc3339Copy()))
	obj.SetDeletionGracePeriodSeconds(new(int64(0)))
	if generation := obj.GetGeneration(); generation > 0 {
		obj.SetGeneration(generation + 1)
	}
}
