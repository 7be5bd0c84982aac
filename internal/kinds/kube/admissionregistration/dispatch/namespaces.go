package dispatch

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
)

// namespaceLister shows the upstream matchers the namespaces of the workspace in which the object lies.
type namespaceLister struct{ *write }

func (namespaceLister) List(labels.Selector) ([]*corev1.Namespace, error) {
	return nil, errors.ErrUnsupported
}

func (l namespaceLister) Get(name string) (*corev1.Namespace, error) {
	switch ns, err := l.plugin.cachedNamespaces.Get(l.reader, l.plugin.namespaces.Key(l.cluster, "", name)); {
	case err != nil:
		return nil, l.fail(err)
	case ns == nil:
		return nil, namespaceNotFound(name)
	case l.ofProvider():
		// A provider sees what a selector could tell it, and no more.
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: ns.Labels, Annotations: map[string]string{core.ClusterAnnotation: string(l.cluster)},
		}}, nil
	default:
		return ns, nil
	}
}

func namespaceNotFound(name string) error {
	return apierrors.NewNotFound(corev1.Resource("namespaces"), name)
}

// After a miss the upstream matchers ask a client, in case their lister lags. Ours
// never does, so these types confirm the miss. Nothing else of them is called.
type (
	missClient     struct{ kubernetes.Interface }
	missCore       struct{ coreclient.CoreV1Interface }
	missNamespaces struct{ coreclient.NamespaceInterface }
)

func (missClient) CoreV1() coreclient.CoreV1Interface      { return missCore{} }
func (missCore) Namespaces() coreclient.NamespaceInterface { return missNamespaces{} }

func (missNamespaces) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Namespace, error) {
	return nil, namespaceNotFound(name)
}
