package directwrite

import (
	"context"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
)

// audit tells the request's event of the object. The library would copy and encode that even for an event that takes only its name.
func (w *write) audit(ctx context.Context, obj runtime.Object) {
	serializer := w.Scope.Serializer
	if audit.AuditContextFrom(ctx).GetEventLevel().Less(auditinternal.LevelRequest) {
		whole := obj.(metav1.Object)
		serializer, obj = noEncoding{serializer}, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Namespace: whole.GetNamespace(), Name: whole.GetName(), UID: whole.GetUID(), ResourceVersion: whole.GetResourceVersion(),
		}}
	}
	audit.LogRequestObject(ctx, obj, w.Scope.Kind.GroupVersion(), w.Scope.Resource, w.Scope.Subresource, serializer)
}

// noEncoding is its own encoder, and writes nothing.
type noEncoding struct{ runtime.NegotiatedSerializer }

func (n noEncoding) EncoderForVersion(runtime.Encoder, runtime.GroupVersioner) runtime.Encoder {
	return n
}
func (noEncoding) Encode(runtime.Object, io.Writer) error { return nil }
func (noEncoding) Identifier() runtime.Identifier         { return "none" }
