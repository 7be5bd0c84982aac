// Package listing tests printer columns and internal resources, with the real kubectl and with coppice get.
package listing

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(kit.WithEngine(func(flags ...string) int { return coppicetest.Run(m, flags...) }))
}

// space is a test's own workspace, with kcp-admin's client for it.
type space struct {
	*kit.Client
	path, id string
}

func newSpace(t *testing.T) space {
	t.Helper()
	ws := coppicetest.Shared(t).Workspace(t)
	return space{kit.NewClient(t, ws.Config()), ws.Path, ws.ID}
}

// kubectl has a cache of its own, which is empty.
func (s space) kubectl() *kit.Command {
	s.T.Helper()
	return kit.NewCommand(s.T, "kubectl", coppicetest.Kubeconfig(s.T, s.Config))
}

func (s space) coppice() *kit.Command {
	s.T.Helper()
	return kit.NewCoppiceCommand(s.T, coppicetest.Kubeconfig(s.T, s.Config))
}

// served is a workspace that has some APIs.
type served struct {
	space
	// author is where they are defined, and definitions has the URL there of each one's CRD or schema, by plural.
	author      space
	definitions map[string]string
}

// ways are the two in which a workspace gets the APIs of some CRDs.
var ways = map[string]func(t *testing.T, crds string) served{"crd": install, "binding": bind}

func eachWay(t *testing.T, crds string, test func(t *testing.T, s served)) {
	t.Parallel()
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, way(t, crds))
		})
	}
}

func install(t *testing.T, crds string) served {
	t.Helper()
	ws := newSpace(t)
	s := served{ws, ws, map[string]string{}}
	for manifest := range strings.SplitSeq(crds, "---\n") {
		created := ws.Create(manifest).OK()
		s.definitions[created.Field(".spec.names.plural")] = kit.CRDs + "/" + created.Field(".metadata.name")
	}
	return s
}

const export = "operator"

func bind(t *testing.T, crds string) served {
	t.Helper()
	s := served{author: newSpace(t), space: newSpace(t), definitions: map[string]string{}}
	var resources []string
	for manifest := range strings.SplitSeq(crds, "---\n") {
		created := s.author.Post(kit.Schemas, asSchema(t, manifest)).OK()
		plural, name := created.Field(".spec.names.plural"), created.Field(".metadata.name")
		s.definitions[plural] = kit.Schemas + "/" + name
		resources = append(resources, fmt.Sprintf("{name: %s, group: %s, schema: %s}", plural, created.Field(".spec.group"), name))
	}
	s.author.Post(kit.Exports,
		fmt.Sprintf("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: %s}, spec: {resources: [%s]}}",
			export, strings.Join(resources, ","))).OK()
	s.Post(kit.Bindings, kit.Binding(export, s.author.path, export)).Has(".status.phase", "Bound")
	return s
}

// asSchema rewrites a CRD as an APIResourceSchema.
func asSchema(t *testing.T, manifest string) string {
	t.Helper()
	var crd crdtypes.CustomResourceDefinition
	kit.Must(t, json.Unmarshal(kit.JSON(t, manifest), &crd))
	crd.Default()
	definition := &customresource.Definition{Spec: crd.Spec}
	definition.Annotate(crd.Annotations)
	schema, err := apiexport.SchemaOf(definition)
	kit.Must(t, err)
	schema.APIVersion, schema.Kind = "apis.kcp.io/v1alpha1", "APIResourceSchema"
	encoded, err := json.Marshal(schema)
	kit.Must(t, err)
	return string(encoded)
}

// annotate sets an annotation of a definition, or removes it if the value is nil.
func (s served) annotate(plural, key string, value any) *kit.Response {
	s.T.Helper()
	encoded, err := json.Marshal(value)
	kit.Must(s.T, err)
	return s.author.Patch(s.definitions[plural], fmt.Sprintf("{metadata: {annotations: {%s: %s}}}", key, encoded))
}

// column returns the cells under a heading of a table that kubectl has printed, by the name of their row.
func column(t *testing.T, table, heading string) map[string]string {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(table), "\n")
	start := strings.Index(lines[0]+" ", " "+heading+" ") + 1
	if start == 0 {
		t.Fatalf("no column %s in:\n%s", heading, table)
	}
	name, cells := slices.Index(strings.Fields(lines[0]), "NAME"), map[string]string{}
	for _, line := range lines[1:] {
		cells[strings.Fields(line)[name]], _, _ = strings.Cut(line[min(start, len(line)):], " ")
	}
	return cells
}

// wantWords demands that the output is these words, in any order.
func wantWords(t *testing.T, output string, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(strings.FieldsSeq(output)), slices.Sorted(slices.Values(want))) {
		t.Errorf("want just %q in:\n%s", want, output)
	}
}
