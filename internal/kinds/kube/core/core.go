// Package core serves the kinds of Kubernetes' core group.
package core

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var codec = object.ProtobufCodec{Version: "v1"}

// Kinds are the tables of the core group.
type Kinds struct {
	Namespaces *object.TypedStore[corev1.Namespace]
	ConfigMaps *object.TypedStore[corev1.ConfigMap]
	Secrets    *object.TypedStore[corev1.Secret]

	env        *kinds.Env
	rootCA     func() []byte
	namespaces *kv.KeyProjection[namespaceState]
	emptying   jobs.Kind
	furnishers []Furnisher
}

// Furnisher puts something into a new namespace, in the transaction that creates it.
type Furnisher func(tx *kv.Tx, cluster logicalcluster.ID, namespace string) error

// Install serves the kinds. rootCA returns, as PEM, the authorities that clients should trust for this server.
func Install(env *kinds.Env, rootCA func() []byte) (*Kinds, error) {
	k := &Kinds{
		Namespaces: object.NewTypedStore[corev1.Namespace](env.Objects, object.BuiltIn("", "namespaces"), codec),
		ConfigMaps: object.NewTypedStore[corev1.ConfigMap](env.Objects, object.BuiltIn("", "configmaps"), rootCACodec{codec, rootCA}),
		Secrets:    object.NewTypedStore[corev1.Secret](env.Objects, object.BuiltIn("", "secrets"), codec),
		env:        env, rootCA: rootCA,
	}
	return k, errors.Join(k.serveNamespaces(), k.serveConfigMaps(), k.serveSecrets())
}

// Furnish adds to what each new namespace gets. It must write at most one object of a resource.
func (k *Kinds) Furnish(furnisher Furnisher) { k.furnishers = append(k.furnishers, furnisher) }
