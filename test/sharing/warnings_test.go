package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const second = "second.gadgets.example.io"

func warnings(response *kit.Response) string {
	return strings.Join(response.OK().Header.Values("Warning"), "\n")
}

func TestASchemaThatBreaksSomethingIsNamedInAWarning(t *testing.T) {
	t.Parallel()
	const colour = "colour: {type: string, default: green, description: The colour of the casing.}"
	for change, c := range map[string]struct{ edit, want []string }{
		"removed": {[]string{colour, ""}, []string{"gadgets.example.io", "spec.colour", "prune"}},
		"retyped": {[]string{colour, "colour: {type: integer}"}, []string{"spec.colour", "string", "integer"}},
		"required": {
			[]string{
				"required: [name]", "required: [name, size]", "name: {type: string}",
				"name: {type: string}\n                    size: {type: integer}",
			}, []string{"spec.parts[*].size", "required"},
		},
		"version": {[]string{"name: v1", "name: v2"}, []string{"v1", "stored version"}},
		"scope":   {[]string{"Namespaced", "Cluster"}, []string{"scope", "keep the schema first.gadgets.example.io"}},
		"two": {
			[]string{colour, "", "assembled: {type: boolean}", "assembled: {type: string}"}, []string{"spec.colour", "status.assembled"},
		},
		"harmless": {[]string{colour, colour + "\n              size: {type: integer}"}, nil},
	} {
		t.Run(change, func(t *testing.T) {
			t.Parallel()
			s, schema := newService(t), gadgetSchema(t, append(c.edit, "first.", "second.")...)
			tenant := s.consumer()
			s.Post(kit.Schemas, schema).OK()
			dryRun := s.Patch(oldExports+"/gadgets?dryRun=All", "{spec: {latestResourceSchemas: ["+second+"]}}")
			tenant.Get(binding).Has(".status.boundResources[*].schema.name", "first.gadgets.example.io")

			// Whichever comes last, the schema or the export, gets the warning.
			late := newService(t)
			late.offer(second)
			for _, answer := range []*kit.Response{dryRun, s.offer(second), late.Post(kit.Schemas, schema)} {
				kit.Contains(t, warnings(answer), c.want...)
				if c.want == nil && warnings(answer) != "" {
					t.Errorf("a harmless change is warned of: %s", warnings(answer))
				}
			}
		})
	}
}

func TestWarningsThatDoNotFitAreCounted(t *testing.T) {
	t.Parallel()
	s, fields := newService(t), ""
	for i := range 200 {
		fields += fmt.Sprintf("f%d: {type: string}\n              ", i)
	}
	s.Post(kit.Schemas, gadgetSchema(t, "first.", "second.", "buttons: {type", fields+"buttons: {type")).OK()
	s.offer(second)
	got := warnings(s.offer("first.gadgets.example.io"))
	kit.Contains(t, got, fmt.Sprintf("and %d more", 200-strings.Count(got, "spec.f")))
}

func TestASchemaChangeLeavesStoredObjectsAlone(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	stored := tenant.Post(kit.Gadgets, "{apiVersion: example.io/v1, kind: Gadget, metadata: {name: a}, spec: {colour: red}}").OK().Field(
		revision)
	s.Post(kit.Schemas, gadgetSchema(t, "first.", "second.", "colour: {type", "paint: {type")).OK()
	s.Post(kit.Schemas, gadgetSchema(t, "first.", "third.", "Namespaced", "Cluster")).OK()
	s.Patch(export, `{metadata: {annotations: {coppice.dev/allow-data-loss: "first.gadgets.example.io,`+second+`"}}}`).OK()
	s.offer(second)
	s.view("*").Get(allGadgets).Has(".items[*].spec.colour", "").Has(".items[*].spec.paint", "green")
	tenant.Await(binding, ".status.boundResources[*].schema.name", second)
	s.offer("third.gadgets.example.io")
	tenant.Get(kit.Gadgets+"/a").Want(http.StatusOK, "paint")
	s.offer("first.gadgets.example.io")
	tenant.Get(kit.Gadgets+"/a").Has(".spec.colour", "red").Has(revision, stored)
}
