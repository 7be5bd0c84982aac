package exports

import (
	"fmt"
	"regexp"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

var schemaPrefix = regexp.MustCompile(`^[a-z]([-a-z0-9]*[a-z0-9])?$`)

// Rename gives a schema's name another prefix.
func Rename(schema *apisv1alpha1.APIResourceSchema, prefix string) error {
	if !schemaPrefix.MatchString(prefix) {
		return fmt.Errorf("%q cannot start a schema's name: use lower-case letters, digits and hyphens, starting with a letter, as in v2",
			prefix)
	}
	schema.Name = prefix + "." + resourceName(schema)
	return nil
}

func resourceName(schema *apisv1alpha1.APIResourceSchema) string {
	return customresource.DefinitionName(schema.Spec.Group, schema.Spec.Names.Plural)
}

// definitionOf takes nil for a schema that has no APIConversion.
func definitionOf(schema *apisv1alpha1.APIResourceSchema, conversion *apisv1alpha1.APIConversion) (*customresource.Definition, error) {
	definition, err := apiexport.DefinitionOf(schema)
	if err == nil && conversion != nil {
		definition.Conversions = conversion.Spec.Conversions
	}
	return definition, err
}
