package customresource

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/jsontree/jsontreetest"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"

	crconversion "k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/managedfields"
	smd "sigs.k8s.io/structured-merge-diff/v6/schema"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

const sampleDefinition = `
spec:
  group: example.io
  scope: Namespaced
  names: {plural: samples, singular: sample, kind: Sample, listKind: SampleList}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object, properties: {ready: {type: boolean}}}
          spec:
            type: object
            required: [size]
            properties:
              size: {type: integer, default: 1}
              small: {type: integer, format: int32, minimum: 1}
              ratio: {type: number}
              note: {type: string, maxLength: 6, nullable: true}
              mode: {type: string, enum: [a, b]}
              port: {x-kubernetes-int-or-string: true}
              free: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {a: {type: object}}}
              whole: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}
              counts: {type: object, additionalProperties: {type: integer, default: 3}}
              args: {type: array, maxItems: 2, items: {type: object, properties: {name: {type: string}}}}
              tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
              a: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
              ports:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [protocol, name]
                items:
                  type: object
                  required: [name]
                  properties: {name: {type: string}, protocol: {type: string, default: tcp}, open: {type: boolean}}
`

const sampleObject = `
apiVersion: example.io/v1
kind: Sample
metadata:
  name: a
  namespace: b
  labels: {a: b, servers: c}
  annotations: {servers: d}
  finalizers: [a.io/b]
  ownerReferences: [{apiVersion: v1, kind: A, name: a, uid: u}]
status: {ready: true}
spec:
  size: 2
  small: 3
  ratio: 0.5
  note: short
  mode: a
  port: http
  free: {a: {}, b: {c: [1, {d: e}]}}
  whole: {a: b}
  counts: {a: 1}
  args: [{name: a}, {name: b}]
  tags: [a, b]
  ports: [{name: a, protocol: tcp, open: true}, {name: "<b>", protocol: udp}]
`

const variants = 1000

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// enough keeps a comparison from passing because the fast path is never taken.
func enough(t *testing.T, count int) {
	t.Helper()
	if count < variants/4 {
		t.Errorf("only %d variants took the fast path", count)
	}
}

func compileSample(t *testing.T) (*shape, map[endpointKey]*descriptor.Endpoint) {
	converters, err := crconversion.NewCRConverterFactory(egress.NoServices{}, nil)
	must(t, err)
	isServers := func(_ schema.GroupResource, key string) bool { return key == "servers" }
	c := &compiled{
		Definition: &Definition{}, hash: Source(sampleDefinition).Hash(),
		compiler: &Compiler{objects: &object.Store{}, converters: converters, serverKeys: isServers},
	}
	must(t, yaml.UnmarshalStrict([]byte(sampleDefinition), c.Definition))
	c.shape = c.newShape
	s, err := c.shape()
	must(t, err)
	endpoints, err := c.buildEndpoints()
	must(t, err)
	return s, endpoints
}

func sampleVariants(t *testing.T) (all []*unstructured.Unstructured) {
	for content := range jsontreetest.Variants(jsontreetest.Parse(t, sampleObject), variants) {
		all = append(all, &unstructured.Unstructured{Object: content})
	}
	return all
}

func TestObjectsThatSkipPruningAndDefaultsNeedNeither(t *testing.T) {
	s, _ := compileSample(t)
	skipped := 0
	for _, u := range sampleVariants(t) {
		if !s.conforms(u) {
			continue
		}
		skipped++
		plain := u.DeepCopy()
		unknown, err := s.coerce(plain, report)
		if s.defaultsOf(u).Complete(u.Object) {
			defaulting.Default(plain.Object, s.schemas["v1"])
		}
		if err != nil || len(unknown) > 0 || !reflect.DeepEqual(plain, u) {
			t.Fatalf("%v becomes %v, %v, %v", u, plain, unknown, err)
		}
	}
	enough(t, skipped)
}

func TestAcceptedValuesAreValid(t *testing.T) {
	s, _ := compileSample(t)
	both, err := newValidator(s.props["v1"])
	must(t, err)
	v, accepted := both.(validator), 0
	for _, u := range sampleVariants(t) {
		if v.root.accepts(u.Object) {
			accepted++
			must(t, v.upstream.Validate(u.Object).AsError())
		}
	}
	enough(t, accepted)
}

func TestTreeDecoderIsTheLibrarys(t *testing.T) {
	for _, u := range sampleVariants(t) {
		text, err := json.Marshal(u.Object)
		must(t, err)
		for _, library := range []runtime.Decoder{textTypes[0].Serializer, textTypes[0].StrictSerializer} {
			kind := schema.GroupVersionKind{Group: "example.io", Version: "v1", Kind: "Sample"}
			got, gotKind, gotErr := treeDecoder{library}.Decode(text, &kind, newObject(kind))
			want, wantKind, wantErr := library.Decode(text, &kind, newObject(kind))
			if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(gotKind, wantKind) || fmt.Sprint(gotErr) != fmt.Sprint(wantErr) {
				t.Fatalf("%s gives %v, %v, %v, want %v, %v, %v", text, got, gotKind, gotErr, want, wantKind, wantErr)
			}
		}
	}
}

var presentTime = regexp.MustCompile(`"time":"2[^"]*"`)

// outcome keeps the times of the last century, which the tests have set.
func outcome(t *testing.T, obj runtime.Object, failure error) string {
	if failure != nil {
		return "failed"
	}
	text, err := json.Marshal(obj)
	must(t, err)
	return presentTime.ReplaceAllString(string(text), `"time":"now"`)
}

func TestOwnersOfNewObjectsAreTheLibrarys(t *testing.T) {
	s, endpoints := compileSample(t)
	endpoint := endpoints[endpointKey{"v1", ""}]
	for i, u := range sampleVariants(t) {
		manager := []string{"", "a"}[i%2]
		want := endpoint.Scope.FieldManager.UpdateNoErrors(newObject(s.kind("v1")), u.DeepCopy(), manager)
		got, err := endpoint.Owners.Create(u.DeepCopy(), manager)
		if got, want := outcome(t, got, err), outcome(t, want, nil); got != want {
			t.Fatalf("%v gives\n%s, want\n%s", u, got, want)
		}
	}
}

func TestAppliesAreTheLibrarys(t *testing.T) {
	s, endpoints := compileSample(t)
	var live *unstructured.Unstructured
	applied := 0
	for i, patch := range sampleVariants(t) {
		if i%12 == 0 {
			created, err := endpoints[endpointKey{"v1",
				""}].Owners.Create(&unstructured.Unstructured{Object: jsontreetest.Parse(t, sampleObject)}, "a")
			must(t, err)
			live = created.(*unstructured.Unstructured)
		}
		entries, _, _ := unstructured.NestedFieldNoCopy(live.Object, "metadata", "managedFields")
		for j, entry := range entries.([]any) {
			entry.(map[string]any)["time"] = fmt.Sprintf("199%d-01-01T00:00:00Z", (i+j)%3)
		}
		endpoint := endpoints[endpointKey{"v1", []string{"", "", "", "", "status"}[i%5]}]
		manager, force := []string{"a", "b", "kubectl"}[i%3], i%7 > 0
		liveBefore, patchBefore := live.DeepCopy(), patch.DeepCopy()
		want, errWant := endpoint.Scope.FieldManager.Apply(live.DeepCopy(), patch.DeepCopy(), manager, force)
		got, err := endpoint.Owners.Apply(live, patch, manager, force)
		if got, want := outcome(t, got, err), outcome(t, want, errWant); got != want {
			t.Fatalf("%v on %v gives\n%s, want\n%s", patch, live, got, want)
		}
		if !reflect.DeepEqual(live, liveBefore) || !reflect.DeepEqual(patch, patchBefore) {
			t.Fatalf("the apply of %v has changed its arguments", patchBefore)
		}
		if next, ok := got.(*unstructured.Unstructured); ok && s.conforms(next) && len(next.GetManagedFields()) > 0 {
			live = next
			applied++
		}
	}
	enough(t, applied)
}

func TestQuickModelsGiveTheBuildersTypes(t *testing.T) {
	s, _ := compileSample(t)
	const embedded = "x-kubernetes-embedded-resource: true, "
	plain := &Definition{}
	must(t, yaml.UnmarshalStrict([]byte(strings.Replace(sampleDefinition, embedded, "", 1)), plain))
	plainShape, err := plain.parseSchemas()
	must(t, err)
	for _, s := range []*shape{s, plainShape} {
		quick, err := s.typeConverter()
		must(t, err)
		all, err := s.documentModels("v1")
		must(t, err)
		built, err := managedfields.NewTypeConverter(all, false)
		must(t, err)
		got, err := quick.ObjectToTyped(newObject(s.kind("v1")))
		must(t, err)
		want, err := built.ObjectToTyped(newObject(s.kind("v1")))
		must(t, err)
		if *got.TypeRef().NamedType != *want.TypeRef().NamedType ||
			(len(got.Schema().Types) < len(want.Schema().Types)) != (s == plainShape) {
			t.Fatalf("%s is one of %d types, and the builder has %d", *got.TypeRef().NamedType,
				len(got.Schema().Types), len(want.Schema().Types))
		}
		for _, one := range got.Schema().Types {
			other, _ := want.Schema().FindNamedType(one.Name)
			if got, want := sortedText(t, one), sortedText(t, other); got != want {
				t.Errorf("got\n%s, want\n%s", got, want)
			}
		}
	}
}

// sortedText orders the fields, which come from a map.
func sortedText(t *testing.T, definition smd.TypeDef) string {
	var order func(atom smd.Atom)
	order = func(atom smd.Atom) {
		if atom.List != nil {
			order(atom.List.ElementType.Inlined)
		}
		if atom.Map != nil {
			slices.SortFunc(atom.Fields, func(a, b smd.StructField) int { return strings.Compare(a.Name, b.Name) })
			order(atom.Map.ElementType.Inlined)
			for _, field := range atom.Fields {
				order(field.Type.Inlined)
			}
		}
	}
	order(definition.Atom)
	text, err := json.Marshal(definition)
	must(t, err)
	return string(text)
}
