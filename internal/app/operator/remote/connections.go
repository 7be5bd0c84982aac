package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// Connections keeps a Server for each set of credentials in use.
type Connections struct {
	mu      sync.Mutex
	servers *lru.Cache // of *Server, by the versions of the objects that it was made from
}

// NewConnections returns none.
func NewConnections() *Connections {
	const most = 1024
	return &Connections{servers: lru.New(most)}
}

// source is an object of the host cluster that a Server is made from.
type source struct {
	kind schema.GroupVersionKind
	name string
}

// sources starts with the object that stands for the installation.
func sources(installation v1alpha1.Installation) []source {
	if ref := installation.Ref; ref != nil {
		return []source{
			{host.RootShards, ref.Name}, {host.Secrets, ref.Name + v1alpha1.OperatorSuffix},
			{host.Secrets, ref.Name + v1alpha1.ServerCASuffix},
		}
	}
	return []source{{host.Secrets, installation.KubeconfigSecretRef.Name}}
}

// Of is the installation of a RootShard.
func Of(rootShard string) v1alpha1.Installation {
	return v1alpha1.Installation{Ref: &v1alpha1.Reference{Name: rootShard}}
}

// Server returns the connection to an installation. While its credentials stay as they are, that takes only cached metadata.
func (c *Connections) Server(
	ctx context.Context, reader client.Client, namespace string, installation v1alpha1.Installation,
) (*Server, error) {
	var versions []string
	for _, source := range sources(installation) {
		obj := host.Metadata(source.kind)
		if err := host.Get(ctx, reader, namespace, source.name, obj); err != nil {
			return nil, err
		}
		if source.kind == host.RootShards { // its status does not count
			obj.ResourceVersion = fmt.Sprint(obj.Generation)
		}
		versions = append(versions, string(obj.UID), obj.ResourceVersion)
	}
	configure, dataKey := rootShardConfig, ""
	if ref := installation.KubeconfigSecretRef; ref != nil {
		configure, dataKey = kubeconfigConfig, ref.Key
	}
	key := host.Digest(versions, dataKey)
	if known, ok := c.servers.Get(key); ok {
		return known.(*Server), nil
	}
	config, err := configure(ctx, reader, namespace, installation)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, ok := c.servers.Get(key); ok { // another worker was faster
		return known.(*Server), nil
	}
	server, err := newServer(config)
	if err != nil {
		return nil, err
	}
	c.servers.Add(key, server)
	return server, nil
}

func kubeconfigConfig(
	ctx context.Context, reader client.Client, namespace string, installation v1alpha1.Installation,
) (*rest.Config, error) {
	ref := installation.KubeconfigSecretRef
	values, err := host.SecretValues(ctx, reader, namespace, ref.Name, cmp.Or(ref.Key, "kubeconfig"))
	if err != nil {
		return nil, err
	}
	config, err := parseKubeconfig(values[0])
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig in the Secret %s %w", ref.Name, err)
	}
	return config, nil
}

func rootShardConfig(
	ctx context.Context, reader client.Client, namespace string, installation v1alpha1.Installation,
) (*rest.Config, error) {
	var root v1alpha1.RootShard
	name := installation.Ref.Name
	errRoot := host.Get(ctx, reader, namespace, name, &root)
	own, errOwn := host.SecretValues(ctx, reader, namespace, name+v1alpha1.OperatorSuffix, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	trusted, errTrusted := host.SecretValues(ctx, reader, namespace, name+v1alpha1.ServerCASuffix, corev1.TLSCertKey)
	if err := cmp.Or(errRoot, errOwn, errTrusted); err != nil {
		return nil, err
	}
	return &rest.Config{Host: root.URL(), TLSClientConfig: rest.TLSClientConfig{CertData: own[0], KeyData: own[1], CAData: trusted[0]}}, nil
}

// ErrGone means that the RootShard is being deleted, or that it or the kubeconfig's Secret no longer exists.
var ErrGone = errors.New("is gone")

// ServerForCleanup is Server for a finalizer, which must tell an installation
// that is gone from one that cannot be reached. The live reader is not cached.
func (c *Connections) ServerForCleanup(
	ctx context.Context, reader client.Client, live client.Reader, namespace string, installation v1alpha1.Installation,
) (*Server, error) {
	server, err := c.Server(ctx, reader, namespace, installation) // this comes first so that the reader notes the dependency
	first := sources(installation)[0]
	obj := host.Metadata(first.kind)
	liveErr := live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: first.name}, obj)
	if apierrors.IsNotFound(liveErr) || meta.IsNoMatchError(liveErr) || first.kind == host.RootShards && obj.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the %s %s %w", first.kind.Kind, first.name, ErrGone)
	}
	return server, cmp.Or(liveErr, err)
}
