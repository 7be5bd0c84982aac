package object

import (
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/coppice-dev/coppice/internal/base/jsontree/jsontreetest"
)

func TestOnlyValidManagedFieldsAreHidden(t *testing.T) {
	by := func(operation string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: jsontreetest.Parse(t,
			"metadata: {managedFields: [{operation: "+operation+", apiVersion: v1, fieldsType: FieldsV1, fieldsV1: {}}]}")}
	}
	for operation, hidden := range map[string]bool{"Apply": true, "Update": true, "Other": false} {
		target, next, old := &Target{}, by(operation), by("Apply")
		target.hideManagedFields(next, old)
		if (len(next.GetManagedFields()) == 0) != hidden || reflect.DeepEqual(next, old) != (operation == "Apply") {
			t.Errorf("for %s, validation sees %v and %v", operation, next, old)
		}
		target.showManagedFields()
		if !reflect.DeepEqual(next, by(operation)) || !reflect.DeepEqual(old, by("Apply")) {
			t.Errorf("for %s, %v and %v came back", operation, next, old)
		}
	}
}
