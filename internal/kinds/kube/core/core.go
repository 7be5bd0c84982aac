// Package core serves the kinds of Kubernetes' core group.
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

// Kinds are the tables of the core group.
type Kinds struct {
	Namespaces *object.TypedStore[corev1.Namespace]
	ConfigMaps *object.TypedStore[corev1.ConfigMap]
	Secrets    *object.TypedStore[corev1.Secret]
	// RootCA is the ConfigMap kube-root-ca.crt.
	RootCA *NamespaceDefault

	env        Deps
	rootCA     func() []byte
	namespaces *kv.KeyProjection[namespaceState]
	emptying   jobs.Kind
}

// Install serves the kinds. rootCA returns, as PEM, the authorities that clients should trust for this server.
func Install(env Deps, rootCA func() []byte) (*Kinds, error) {
	k := &Kinds{
		Namespaces: object.NewTypedStore[corev1.Namespace](env.Objects, object.BuiltIn("", "namespaces"), codec),
		ConfigMaps: object.NewTypedStore[corev1.ConfigMap](env.Objects, object.BuiltIn("", "configmaps"), rootCACodec{codec, rootCA}),
		Secrets:    object.NewTypedStore[corev1.Secret](env.Objects, object.BuiltIn("", "secrets"), codec),
		env:        env, rootCA: rootCA,
	}
	return k, errors.Join(k.serveNamespaces(), k.serveConfigMaps(), k.serveSecrets())
}
