package core

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var codec = object.ProtobufCodec{Version: "v1"}

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	Jobs     *jobs.Queue
	Clusters *directory.Directory
	Catalog  *catalog.Catalog
}

// Kinds are the typed stores of the core group.
type Kinds struct {
	Namespaces *object.TypedStore[corev1.Namespace]
	ConfigMaps *object.TypedStore[corev1.ConfigMap]
	Secrets    *object.TypedStore[corev1.Secret]
	// RootCA is the ConfigMap kube-root-ca.crt.
	RootCA *NamespaceDefault

	deps       Deps
	rootCA     func() []byte
	namespaces *kv.KeyProjection[namespaceState]
	emptying   jobs.Kind
}

// Install serves the kinds. rootCA returns, as PEM, the authorities that clients should trust for this server.
func Install(deps Deps, rootCA func() []byte) (*Kinds, error) {
	k := &Kinds{
		Namespaces: object.NewTypedStore[corev1.Namespace](deps.Objects, object.BuiltIn("", "namespaces"), codec),
		ConfigMaps: object.NewTypedStore[corev1.ConfigMap](deps.Objects, object.BuiltIn("", "configmaps"), rootCACodec{codec, rootCA}),
		Secrets:    object.NewTypedStore[corev1.Secret](deps.Objects, object.BuiltIn("", "secrets"), codec),
		deps:       deps, rootCA: rootCA,
	}
	return k, errors.Join(k.serveNamespaces(), k.serveConfigMaps(), k.serveSecrets())
}
