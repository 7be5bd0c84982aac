package compute

import (
	"testing"

	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/resources/builtin/openapi"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

func TestTheServerAcceptsTheStockSchemas(t *testing.T) {
	structural := publish.Structural(openapi.Definitions)
	for _, kind := range stockKinds {
		fields, err := structural(kind.typed)
		if err != nil {
			t.Fatal(err)
		}
		crd := kind.definition(fields)
		crd.Name, crd.Status.StoredVersions = customresource.DefinitionName(kind.resource.Group, kind.resource.Resource), []string{"v1"}
		for _, problem := range customresource.Validate(t.Context(), crd, nil) {
			t.Errorf("%s: %.600v", crd.Name, problem)
		}
	}
}
