package customresource

import (
	"slices"

	"strings"

	"k8s.io/apiextensions-apiserver/pkg/crdserverscheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured/unstructuredscheme"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/versioning"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
)

// metaScheme knows the typed objects that travel beside custom ones: options, Status and watch events.
var metaScheme = func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	scheme.AddUnversionedTypes(metav1.Unversioned, &metav1.WatchEvent{})
	return scheme
}()

// kinds creates and types the objects of any custom resource.
type kinds struct{}

func (kinds) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	return unstructuredscheme.NewUnstructuredCreator().New(kind)
}

func (kinds) ObjectKinds(obj runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	if _, ok := obj.(runtime.Unstructured); ok {
		return crdserverscheme.NewUnstructuredObjectTyper().ObjectKinds(obj)
	}
	return metaScheme.ObjectKinds(obj)
}

func (kinds) Recognizes(schema.GroupVersionKind) bool { return true }

func jsonSerializer(options json.SerializerOptions) *json.Serializer {
	return json.NewSerializerWithOptions(json.DefaultMetaFactory, kinds{}, kinds{}, options)
}

var (
	// textTypes are those in which the objects themselves can travel.
	textTypes = []runtime.SerializerInfo{{
		MediaType: runtime.ContentTypeJSON, MediaTypeType: "application", MediaTypeSubType: "json", EncodesAsText: true,
		Serializer:       jsonSerializer(json.SerializerOptions{StreamingCollectionsEncoding: true}),
		PrettySerializer: jsonSerializer(json.SerializerOptions{Pretty: true}),
		StrictSerializer: jsonSerializer(json.SerializerOptions{Strict: true}),
		StreamSerializer: &runtime.StreamSerializerInfo{
			EncodesAsText: true, Serializer: jsonSerializer(json.SerializerOptions{}), Framer: json.Framer,
		},
	}, {
		MediaType: runtime.ContentTypeYAML, MediaTypeType: "application", MediaTypeSubType: "yaml", EncodesAsText: true,
		Serializer:       jsonSerializer(json.SerializerOptions{Yaml: true}),
		StrictSerializer: jsonSerializer(json.SerializerOptions{Yaml: true, Strict: true}),
	}}
	// allTypes adds protobuf, in which clients may ask for metadata alone.
	allTypes = append(slices.Clone(textTypes), runtime.SerializerInfo{
		MediaType: runtime.ContentTypeProtobuf, MediaTypeType: "application", MediaTypeSubType: "vnd.kubernetes.protobuf",
		Serializer:       protobuf.NewSerializer(kinds{}, kinds{}),
		StrictSerializer: protobuf.NewSerializer(kinds{}, kinds{}),
		StreamSerializer: &runtime.StreamSerializerInfo{
			Serializer: protobuf.NewRawSerializer(kinds{}, kinds{}), Framer: protobuf.LengthDelimitedFramer,
		},
	})
)

// serializer is the runtime.NegotiatedSerializer of one definition.
type serializer struct{ shape *shape }

func (serializer) SupportedMediaTypes() []runtime.SerializerInfo { return allTypes }

func (s serializer) EncoderForVersion(encoder runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	return versioning.NewCodec(encoder, nil, s.shape.safe, metaScheme, metaScheme, nil, version, nil, "custom")
}

func (s serializer) DecoderToVersion(decoder runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	conforming := conformingDecoder{Decoder: decoder, shape: s.shape}
	if _, ok := decoder.(*protobuf.Serializer); ok {
		conforming.Decoder = protobufDecoder{}
	}
	if decoder == textTypes[0].StrictSerializer || decoder == textTypes[0].Serializer {
		conforming.Decoder = treeDecoder{decoder}
	}
	if text, ok := decoder.(*json.Serializer); ok && text.IsStrict() {
		conforming.mode = report
	}
	return versioning.NewCodec(nil, conforming, runtime.UnsafeObjectConvertor(metaScheme),
		metaScheme, metaScheme, s.shape, nil, version, "custom")
}

// treeDecoder leaves to a decoder of JSON only the text about which that might have something to say.
type treeDecoder struct{ runtime.Decoder }

func (d treeDecoder) Decode(
	data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	if u, ok := into.(*unstructured.Unstructured); ok {
		decoded := unstructured.Unstructured{Object: jsontree.Decode(data)}
		if kind := decoded.GroupVersionKind(); kind.Kind != "" && kind.Version != "" && !misspellsKind(decoded.Object) {
			*u = decoded
			return u, &kind, nil
		}
	}
	return d.Decoder.Decode(data, defaults, into)
}

// misspellsKind looks for keys that the library reads as the kind or the version, because it ignores their case.
func misspellsKind(object map[string]any) bool {
	for key := range object {
		if key != "kind" && key != "apiVersion" && (strings.EqualFold(key, "kind") || strings.EqualFold(key, "apiVersion")) {
			return true
		}
	}
	return false
}

func newObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(kind)
	return u
}
