package customresource

import (
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	kubernetes "k8s.io/client-go/kubernetes/scheme"
)

var kubernetesProtobuf = protobuf.NewSerializer(kubernetes.Scheme, kubernetes.Scheme)

// protobufDecoder reads Kubernetes' own kinds, which kubectl and typed clients send as protobuf. No other kind has such a form.
type protobufDecoder struct{}

func (protobufDecoder) Decode(
	data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	typed, kind, err := kubernetesProtobuf.Decode(data, defaults, nil)
	if runtime.IsNotRegisteredError(err) {
		err = errors.New("only Kubernetes' own kinds can be sent as protobuf: send JSON")
	}
	if err != nil {
		return nil, kind, err
	}
	u, ok := into.(*unstructured.Unstructured)
	if !ok {
		u = &unstructured.Unstructured{}
	}
	if u.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err != nil {
		return nil, kind, err
	}
	u.SetGroupVersionKind(*kind)
	return u, kind, nil
}
