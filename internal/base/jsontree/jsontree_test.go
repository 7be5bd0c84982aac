package jsontree

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"math/rand/v2"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/jsontree/jsontreetest"
)

const plain = "{\"a\": [1, -20, true, false, null, {}, []],\n\t\"b\":{\"k:{\\\"c\\\":1}\":\"<x> # y: &z\\n\"}}\n"

func FuzzCodingIsTheLibraries(f *testing.F) {
	for _, text := range []string{
		plain, `{"a":1,"a":2}`, `{"a":1.0,"b":1e3,"c":-0,"d":9223372036854775808,"e":1e-7,"f":1e999}`, `{"a":01}`, `{"a":+1}`, `{"a":1_0}`,
		`{"a":1.0}`, `{"a":-}`, `{"a":"\ud83d\ude00\u2028\/"}`, `{"a":"\ud83d"}`,
		"{\"a\":\"\xff\"}", "{\"a\":\"\u0085é\x7f\"}", "{\"a\"\n:1}",
		`{"<<":{"a":1}}`, `{"a":[1,]}`, `{,"a":1}`, `{"a":1}{}`, `{"a":"b\`, `[]`, "\t{}", "{\"a\":\"\t\"}", `{"":truefalse}`,
		`{"` + strings.Repeat("k", 1100) + `":1}`, strings.Repeat(`{"a":`, 200) + "1" + strings.Repeat("}", 200),
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(compareCoding)
}

func TestDamagedTextIsCodedAsByTheLibraries(t *testing.T) {
	const alphabet = "{}[]:,\"\\ \n\t\r-+.01e#&*!|>'%@?ubn/\x00\x7f\xc3"
	random := rand.New(rand.NewPCG(1, 2))
	for range 30_000 {
		text := []byte(plain)
		for range 1 + random.IntN(3) {
			at := random.IntN(len(text))
			text = slices.Replace(text, at, at+random.IntN(2), alphabet[random.IntN(len(alphabet))])
		}
		compareCoding(t, text)
	}
}

func compareCoding(t *testing.T, text []byte) {
	var want map[string]any
	complaints, err := kjson.UnmarshalStrict(text, &want)
	if got := Decode(text); got != nil && (err != nil || len(complaints) > 0 || !reflect.DeepEqual(got, want)) {
		t.Fatalf("%q is decoded as %#v, want %#v, %v, %v", text, got, want, complaints, err)
	}
	got, errGot := Encode(want)
	marshalled, errWant := json.Marshal(want)
	if string(got) != string(marshalled) || errGot != nil || errWant != nil {
		t.Fatalf("encoded %s, %v, want %s, %v", got, errGot, marshalled, errWant)
	}
	if got := DecodeAsYAML(text); got != nil {
		var want map[string]any
		if err := yaml.UnmarshalStrict(text, &want); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q is decoded as YAML to %#v, want %#v, %v", text, got, want, err)
		}
	}
}

func TestPlainTextNeedsNoLibrary(t *testing.T) {
	if Decode([]byte(plain)) == nil || DecodeAsYAML([]byte(plain)) == nil {
		t.Error("it was left to the libraries")
	}
}

func TestCanonicalMetadataSurvivesConversion(t *testing.T) {
	seed := jsontreetest.Parse(t, `{name: a, generateName: b, namespace: c, uid: d, resourceVersion: "1", generation: 2,
  creationTimestamp: "2020-01-02T03:04:05Z", deletionTimestamp: "2021-01-02T03:04:05Z", deletionGracePeriodSeconds: 0,
  labels: {a: b}, annotations: {c: ""}, finalizers: [a], ownerReferences: [{apiVersion: v1, kind: A, name: a, uid: u, controller: false}],
  managedFields: [{manager: m, operation: Apply, apiVersion: v1, time: "2020-01-02T03:04:05Z", subresource: status,
    fieldsType: FieldsV1, fieldsV1: {"f:spec": {".": {}, "f:a": {}}}}]}`)
	canonical := 0
	for metadata := range jsontreetest.Variants(seed, 10_000) {
		if !CanonicalMetadata(metadata) {
			continue
		}
		canonical++
		object := map[string]any{"metadata": metadata}
		typed, _, unknown, err := objectmeta.GetObjectMetaWithOptions(object, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
		if err == nil {
			err = objectmeta.SetObjectMeta(object, typed)
		}
		if err != nil || len(unknown) > 0 || !reflect.DeepEqual(object["metadata"], metadata) {
			t.Fatalf("%v became %v, %v, %v", metadata, object["metadata"], unknown, err)
		}
		if faults := validation.ValidateManagedFields(typed.ManagedFields, nil); len(faults) > 0 {
			t.Fatalf("%v has faults: %v", metadata, faults)
		}
	}
	if canonical < 3000 {
		t.Errorf("only %d variants were canonical", canonical)
	}
}

func TestObjectMetaIsTheDecodedOne(t *testing.T) {
	seed := jsontreetest.Parse(t, `{name: a, generateName: b, namespace: c, uid: d, resourceVersion: "1", generation: 2,
  creationTimestamp: "2020-01-02T03:04:05Z", labels: {a: b}, annotations: {c: ""}, finalizers: [a],
  managedFields: [{manager: m, operation: Apply, apiVersion: v1, time: "2020-01-02T03:04:05Z", subresource: status,
    fieldsType: FieldsV1, fieldsV1: {"f:spec": {".": {}, "f:<a>": {}}}}]}`)
	converted := 0
	for metadata := range jsontreetest.Variants(seed, 3000) {
		got, want := ObjectMeta(metadata), &metav1.ObjectMeta{}
		if got == nil {
			continue
		}
		converted++
		text, err := json.Marshal(metadata)
		if err == nil {
			err = json.Unmarshal(text, want)
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s gives %v, want %v, %v", text, got, want, err)
		}
	}
	if converted < 1000 {
		t.Errorf("only %d variants were converted", converted)
	}
}
