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

// TestAGetWithoutOptionsIsThePlainAnswer compares with the upstream handler, which a get with any option reaches.
func TestAGetWithoutOptionsIsThePlainAnswer(t *testing.T) {
	t.Parallel()
	s, random := newSpace(t), rand.New(rand.NewPCG(1, 2))
	s.Post(kit.CRDs, blobCRD("green")).OK()
	for _, name := range []string{"decoded", "stored", "large"} {
		s.Do(http.MethodPost, blobs, "application/json", awkwardBlob(t, random, name)).OK()
	}
	s.Patch(blobs+"/stored", "{touched: true}").OK()
	s.Patch(blobs+"/large", "{padding: "+strings.Repeat("x", 200<<10)+"}").OK()
	client := s.With("Accept-Encoding", "gzip")
	for _, path := range []string{
		blobs + "/decoded", blobs + "/stored", blobs + "/stored/status", blobs + "/large", blobs + "/missing",
		kit.Namespaces + "/default", kit.Namespaces + "/missing", kit.Namespaces + "/default/serviceaccounts/default", kit.LogicalCluster,
	} {
		short, plain := client.Get(path), client.Get(path+"?resourceVersion=")
		for _, varying := range []string{"Audit-Id", "Date"} {
			short.Header.Del(varying)
			plain.Header.Del(varying)
		}
		if short.Code != plain.Code || !bytes.Equal(short.Body, plain.Body) || fmt.Sprint(short.Header) != fmt.Sprint(plain.Header) {
			t.Errorf("got %s with %v\nwant %s with %v", short, short.Header, plain, plain.Header)
		}
	}
}

// TestALongListOfStoredBytesIsThePlainAnswer takes lengths on both sides of that from which a list is sent in parts.
func TestALongListOfStoredBytesIsThePlainAnswer(t *testing.T) {
	t.Parallel()
	s, random := newSpace(t), rand.New(rand.NewPCG(1, 2))
	s.Post(kit.CRDs, blobCRD("green")).OK()
	for i := range 70 {
		s.Do(http.MethodPost, blobs, "application/json", awkwardBlob(t, random, fmt.Sprint("b", i))).OK()
		if i%9 > 0 {
			s.Patch(fmt.Sprint(blobs, "/b", i), "{more: "+strings.Repeat("y", 100<<10)+"}").OK()
		}
		if i%23 == 0 {
			at := blobs + "?resourceVersionMatch=Exact&resourceVersion=" + s.Get(blobs+"?limit=1").Field(".metadata.resourceVersion")
			if compact(t, s.Get(at).OK().Body) != compact(t, s.Get(at+"&pretty=true").OK().Body) {
				t.Errorf("the list of %d differs from the plain one", i+1)
			}
		}
	}
}
