package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const blobs = "/apis/example.io/v1/namespaces/default/blobs"

// blobCRD keeps whatever an object has, at the top too. The default is one that a new object is stored without.
func blobCRD(colour string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: blobs.example.io},
  spec: {group: example.io, scope: Namespaced, names: {kind: Blob, plural: blobs}, versions: [
    {name: v1, served: true, storage: true, subresources: {status: {}},
        schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true,
      properties: {status: {type: object, default: {}, properties: {colour: {type: string, default: %s}}}}}}},
    {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		colour)
}

var awkwardTexts = []string{
	"", "metadata", `"metadata":{`, `\`, `\"`, "}", "],", `"items":[`, "<&>", "é\u2028", "zz", "a", "annotations", "resourceVersion",
}

func awkwardValue(random *rand.Rand, depth int) any {
	switch kind := random.IntN(7); {
	case kind == 0 && depth > 0:
		return []any{awkwardValue(random, depth-1), awkwardValue(random, depth-1)}
	case kind <= 2 && depth > 0:
		return awkwardFields(random, depth-1)
	case kind == 3:
		return []any{nil, true, 1.5, 1e21, int64(1) << 60}[random.IntN(5)]
	}
	return awkwardTexts[random.IntN(len(awkwardTexts))]
}

func awkwardFields(random *rand.Rand, depth int) map[string]any {
	fields := map[string]any{}
	for range random.IntN(4) {
		fields[awkwardTexts[random.IntN(len(awkwardTexts))]] = awkwardValue(random, depth)
	}
	return fields
}

func awkwardBlob(t *testing.T, random *rand.Rand, name string) string {
	annotations := map[string]any{}
	for _, key := range []string{"a", "kcp.io.example/x", "zz"} {
		if random.IntN(2) == 0 {
			annotations[key] = awkwardTexts[random.IntN(len(awkwardTexts))]
		}
	}
	blob := awkwardFields(random, 3)
	blob["apiVersion"], blob["kind"], blob["padding"] = "example.io/v1", "Blob", strings.Repeat("x", random.IntN(20<<10))
	blob["metadata"] = map[string]any{"name": name, "annotations": annotations, "labels": map[string]any{"odd": fmt.Sprint(random.IntN(2))}}
	text, err := json.Marshal(blob)
	kit.Must(t, err)
	return string(text)
}

func compact(t *testing.T, text []byte) string {
	t.Helper()
	var out bytes.Buffer
	kit.Must(t, json.Compact(&out, text))
	return out.String()
}

// TestStoredBytesAreThePlainAnswer compares the short cut with the plain path, which a pretty answer takes.
func TestStoredBytesAreThePlainAnswer(t *testing.T) {
	t.Parallel()
	s, random := newSpace(t), rand.New(rand.NewPCG(1, 2))
	same := func(short *kit.Response, path string) *kit.Response {
		t.Helper()
		if got, want := compact(t, short.OK().Body), compact(t, s.Get(path+"&pretty=true").OK().Body); got != want {
			t.Fatalf("%s:\n got %.2000s\nwant %.2000s", path, got, want)
		}
		return short
	}
	read := func(path string) *kit.Response {
		t.Helper()
		return same(s.Get(path), path)
	}
	const count = 60
	readAll := func() {
		t.Helper()
		for _, collection := range []string{blobs, strings.Replace(blobs, "/v1/", "/v2/", 1)} {
			at := "?resourceVersionMatch=Exact&resourceVersion=" + s.Get(collection).OK().Field(".metadata.resourceVersion")
			read(collection + at + "&labelSelector=odd=1")
			read(collection + at + "&labelSelector=odd=none")
			read(collection + at)
			page := read(collection+at+"&limit=25").Has(".metadata.remainingItemCount", fmt.Sprint(count-25))
			page = read(collection+"?limit=25&continue="+url.QueryEscape(page.Field(".metadata.continue"))).Has(
				".metadata.remainingItemCount", fmt.Sprint(count-50))
			read(collection+"?limit=25&continue="+url.QueryEscape(page.Field(".metadata.continue"))).Has(".metadata.continue", "")
			for i := range count {
				read(fmt.Sprint(collection, "/b", i, "?"))
			}
		}
	}

	s.Post(kit.CRDs, blobCRD("green")).OK()
	short, twin, plain := s.Watch(blobs+"?watch=true"), s.Watch(blobs+"?watch=true"), s.Watch(blobs+"?watch=true&pretty=true")
	sameEvent := func(eventType, name string) {
		t.Helper()
		want := compact(t, plain.Want(eventType, name).Body)
		for _, watch := range []*kit.Watch{short, twin} {
			if got := compact(t, watch.Want(eventType, name).Body); got != want {
				t.Fatalf("an event:\n got %.2000s\nwant %.2000s", got, want)
			}
		}
	}
	for i := range count {
		name := fmt.Sprint("b", i)
		path := blobs + "/" + name
		same(s.Do(http.MethodPost, blobs, "application/json", awkwardBlob(t, random, name)), path+"?").Has(".status.colour", "green")
		sameEvent("ADDED", name)
		// An update stores the default, and so makes the object one that can be sent as it is.
		if i%4 > 0 {
			same(s.Patch(path, "{touched: true}"), path+"?")
			sameEvent("MODIFIED", name)
		}
	}
	readAll()

	s.Do(http.MethodPatch, kit.CRDs+"/blobs.example.io?fieldManager=test&force=true", "application/apply-patch+yaml", blobCRD("red")).OK()
	s.Get(blobs+"/b0").Has(".status.colour", "red")
	s.Get(blobs+"/b1").Has(".status.colour", "green")
	readAll()
}
