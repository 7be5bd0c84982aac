package syncer

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// fieldManager owns the fields that the agent applies.
const fieldManager = "coppice-agent"

var (
	bindings        = apis.SchemeGroupVersion.WithResource("apibindings")
	logicalClusters = core.SchemeGroupVersion.WithResource("logicalclusters")
	namespaces      = corev1.SchemeGroupVersion.WithResource("namespaces")
	secrets         = corev1.SchemeGroupVersion.WithResource("secrets")
	events          = corev1.SchemeGroupVersion.WithResource("events")
)

// server is one side. Its clients share their connections.
type server struct {
	config   *rest.Config
	http     *http.Client
	objects  dynamic.Interface
	metadata metadata.Interface
}

func newServer(config *rest.Config) (s *server, err error) {
	s = &server{config: rest.CopyConfig(config)}
	s.config.QPS, s.config.WarningHandler = -1, rest.NoWarnings{} // the number of workers is the limit
	if s.http, err = rest.HTTPClientFor(s.config); err != nil {
		return nil, err
	}
	if s.objects, err = dynamic.NewForConfigAndClient(s.config, s.http); err != nil {
		return nil, err
	}
	s.metadata, err = metadata.NewForConfigAndClient(s.config, s.http)
	return s, err
}

// in returns the config for a consumer, or for "*", at a URL of the virtual workspace.
func (s *server) in(url, cluster string) *rest.Config {
	config := *s.config
	config.Host = url + "/clusters/" + cluster
	return &config
}

func (s *server) consumer(url, cluster string) (dynamic.Interface, error) {
	return dynamic.NewForConfigAndClient(s.in(url, cluster), s.http)
}

// allConsumers needs a URL that CheckEndpoint accepts.
func (s *server) allConsumers(url string) metadata.Interface {
	client, err := metadata.NewForConfigAndClient(s.in(url, "*"), s.http)
	if err != nil {
		panic(err)
	}
	return client
}

// CheckEndpoint refuses a URL that is malformed, or to which the token would go in the clear.
func CheckEndpoint(url string) error {
	parsed, _, err := rest.DefaultServerUrlFor(&rest.Config{Host: url + "/clusters/*"})
	if err != nil || parsed.Scheme != "https" {
		return fault.Problemf("InvalidEndpoint", "the server lists the endpoint %q, which is no https URL", url)
	}
	return nil
}

// find returns nil only if the server says that this very object does not exist, and not if it lacks the resource.
func find(ctx context.Context, objects dynamic.ResourceInterface, name string) (*unstructured.Unstructured, error) {
	object, err := objects.Get(ctx, name, metav1.GetOptions{})
	if _, missing := whatIsMissing(err); missing != "" && missing == name {
		return nil, nil
	}
	return object, err
}

// whatIsMissing returns the resource and the name of which a server says that they do not exist, or nothing.
func whatIsMissing(err error) (resource, name string) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) || status.ErrStatus.Details == nil {
		return "", ""
	}
	return status.ErrStatus.Details.Kind, status.ErrStatus.Details.Name
}

// each visits the metadata of all objects that match, a page at a time.
func each(ctx context.Context, objects metadata.ResourceInterface, selector string, visit func(*watch.Object) error) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return objects.List(ctx, options)
	})
	return pages.EachListItemWithAlloc(ctx, metav1.ListOptions{LabelSelector: selector},
		func(object runtime.Object) error { return visit(object.(*watch.Object)) })
}

// metadataPatch changes an object only if it still has the resourceVersion. A nil value removes its key.
type metadataPatch struct {
	ResourceVersion string             `json:"resourceVersion"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Finalizers      *[]string          `json:"finalizers,omitempty"`
}

func (m metadataPatch) send(
	ctx context.Context, objects dynamic.ResourceInterface, object metav1.Object,
) (*unstructured.Unstructured, error) {
	m.ResourceVersion = object.GetResourceVersion()
	body, err := json.Marshal(map[string]metadataPatch{"metadata": m})
	if err != nil {
		return nil, err
	}
	return objects.Patch(ctx, object.GetName(), types.MergePatchType, body, metav1.PatchOptions{FieldManager: fieldManager})
}

// deleteUnchanged deletes an object unless it has changed since it was read.
func deleteUnchanged(ctx context.Context, objects dynamic.ResourceInterface, object metav1.Object) error {
	return ignoreNotFound(objects.Delete(ctx, object.GetName(), metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())},
	}))
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
