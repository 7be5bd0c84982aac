package object

import (
	"encoding/json"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/base/jsontree/jsontreetest"
)

// treeCodec stores a custom object as it is.
type treeCodec struct{ Codec }

func (treeCodec) Verbatim(Header) bool { return true }

func (treeCodec) Encode(obj runtime.Object) (Value, error) {
	data, err := json.Marshal(obj.(*unstructured.Unstructured).Object)
	return Value{Header{Encoding: JSON}, data}, err
}

func TestMetadataKeptFromEncodingIsTheStoredOne(t *testing.T) {
	s := &Storage{Codec: Annotated(treeCodec{})}
	for _, annotations := range []string{"{kcp.io/cluster: a}", "{kcp.io/cluster: a, b: c}"} {
		next, err := s.Encode(Ref{}, &unstructured.Unstructured{Object: jsontreetest.Parse(t,
			`{apiVersion: v1, kind: A, metadata: {name: a, resourceVersion: "3", annotations: `+annotations+`}}`)})
		if err != nil {
			t.Fatal(err)
		}
		want, err := (&Stored{Value: next.Value}).Meta()
		if err != nil || !reflect.DeepEqual(next.meta, want) {
			t.Errorf("got %v, want %v, %v", next.meta, want, err)
		}
	}
}
