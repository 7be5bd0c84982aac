// Package core serves the kinds of Kubernetes' core group.
package core

import (
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

var codec = object.ProtobufCodec{Version: "v1"}

// Kinds are the tables of the core group.
type Kinds struct {
	Namespaces *object.Table[corev1.Namespace]
	ConfigMaps *object.Table[corev1.ConfigMap]
	Secrets    *object.Table[corev1.Secret]

	env        *kinds.Env
	rootCA     func() []byte
	namespaces *store.KeyView[namespaceState]
	emptying   work.Kind
	furnishers []Furnisher
}

// Furnisher puts something into a new namespace, in the transaction that creates it.
type Furnisher func(tx *store.Tx, cluster logical.ID, namespace string) error

// Install serves the kinds. rootCA returns, as PEM, the authorities that clients should trust for this server.
func Install(env *kinds.Env, rootCA func() []byte) (*Kinds, error) {
	k := &Kinds{
		Namespaces: object.NewTable[corev1.Namespace](env.Objects, object.BuiltIn("", "namespaces"), codec),
		ConfigMaps: object.NewTable[corev1.ConfigMap](env.Objects, object.BuiltIn("", "configmaps"), rootCACodec{codec, rootCA}),
		Secrets:    object.NewTable[corev1.Secret](env.Objects, object.BuiltIn("", "secrets"), codec),
		env:        env, rootCA: rootCA,
	}
	return k, errors.Join(k.serveNamespaces(), k.serveConfigMaps(), k.serveSecrets())
}

// Furnish adds to what each new namespace gets. It must write at most one object of a resource.
func (k *Kinds) Furnish(furnisher Furnisher) { k.furnishers = append(k.furnishers, furnisher) }
