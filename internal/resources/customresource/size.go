package customresource

import (
	"bytes"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

// Versions and rules take few bytes to write, and many once they are compiled.
const maxVersions, maxRules = 100, 2000

// validateSize comes before anything is compiled. A definition that was too large already may stay so.
func validateSize(crd, old *crdtypes.CustomResourceDefinition) field.ErrorList {
	path := field.NewPath("spec", "versions")
	if versions := len(crd.Spec.Versions); versions > maxVersions && (old == nil || versions > len(old.Spec.Versions)) {
		return field.ErrorList{field.TooMany(path, versions, maxVersions)}
	}
	rules, err := countRules(crd)
	allowed := maxRules
	if err == nil && rules > maxRules && old != nil {
		allowed, err = countRules(old)
	}
	switch {
	case err != nil:
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	case rules > allowed:
		return field.ErrorList{
			field.Forbidden(path, fmt.Sprintf("the schemas have %d validation rules together, and the limit is %d", rules, maxRules)),
		}
	}
	return nil
}

func countRules(crd *crdtypes.CustomResourceDefinition) (int, error) {
	encoded, err := json.Marshal(crd.Spec.Versions)
	return bytes.Count(encoded, []byte(`{"rule":"`)), err
}
