package object

import (
	"bytes"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// firstApplyManager is given, by an apply, the fields of an object that has no manager.
const firstApplyManager = "before-first-apply"

// changesNothing reports whether writing next over old would at most move the times in managedFields, or add
// firstApplyManager for an apply that owns no field. The registry looks for the former too, but before the rules,
// the codec and Pipeline.Label have put right what a client has sent.
func changesNothing(old, next *Stored) (bool, error) {
	if old == nil || old.stale || old.Version != next.Version || old.Export != next.Export {
		return false, nil
	}
	if bytes.Equal(old.Data, next.Data) {
		return true, nil
	}
	if len(old.Data) != len(next.Data) && !bytes.Contains(next.Data, []byte(firstApplyManager)) {
		return false, nil
	}
	before, err := old.Meta()
	if err != nil {
		return false, err
	}
	after, err := next.Meta()
	if err != nil || before.Generation != after.Generation {
		return false, err
	}
	ownsNothing := len(before.ManagedFields) == 0 && len(after.ManagedFields) == 1 && after.ManagedFields[0].Manager == firstApplyManager
	if !ownsNothing && !OnlyTimesDiffer(before.ManagedFields, after.ManagedFields) {
		return false, nil
	}
	earlier := *after
	earlier.ManagedFields = before.ManagedFields
	// Both are encoded again, so that they are spelled alike.
	if old, err = old.WithMeta(before); err == nil {
		next, err = next.WithMeta(&earlier)
	}
	return err == nil && bytes.Equal(old.Data, next.Data), err
}

// OnlyTimesDiffer reports whether two unequal managedFields are the same but for their times, and the order that follows from those.
func OnlyTimesDiffer(before, after []metav1.ManagedFieldsEntry) bool {
	if len(before) != len(after) || reflect.DeepEqual(before, after) {
		return false
	}
	for _, entry := range after {
		if !slices.ContainsFunc(before, func(other metav1.ManagedFieldsEntry) bool {
			other.Time = entry.Time
			return reflect.DeepEqual(other, entry)
		}) {
			return false
		}
	}
	return true
}
