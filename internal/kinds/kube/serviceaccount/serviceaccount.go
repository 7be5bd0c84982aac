package serviceaccount

import (
	"context"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	defaultName = "default"
	// clockSkew lets a replica accept a token that one with a faster clock has just issued. It prolongs none.
	clockSkew = time.Minute
)

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	Jobs     *jobs.Queue
	// Authorizer runs the whole chain of authorization for the workspace in its context.
	Authorizer authorizer.Authorizer
}

// Accounts is safe for concurrent use.
type Accounts struct {
	// Default is the ServiceAccount of that name.
	Default *core.NamespaceDefault

	deps   Deps
	core   *core.Kinds
	config *Config
	keys   keyring
	rootCA func() []byte
	table  *object.TypedStore[corev1.ServiceAccount]

	verified          kv.Memo[*claims]
	lifetimes         *jwt.Validator
	accounts, secrets *kv.KeyProjection[state]
	filling, revoking jobs.Kind
}

// Install serves the kind. Unless the config has a signing key, it reads or makes the one in the store.
func Install(ctx context.Context, deps Deps, coreKinds *core.Kinds, config *Config, rootCA func() []byte) (*Accounts, error) {
	a := &Accounts{
		deps: deps, core: coreKinds, config: config, keys: config.keys, rootCA: rootCA,
		lifetimes: jwt.NewValidator(jwt.WithLeeway(clockSkew)),
		table: object.NewTypedStore[corev1.ServiceAccount](deps.Objects,
			object.BuiltIn("", "serviceaccounts"), object.ProtobufCodec{Version: "v1"}),
	}
	if a.keys.bound == nil {
		stored, err := a.storedSigner(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot load the key that signs service account tokens: %w", err)
		}
		a.keys.bound, a.keys.legacy = stored, stored
	}
	a.accounts, a.secrets = object.Projection(a.table, accountState), object.Projection(coreKinds.Secrets, secretState)
	a.installTokenSecrets()
	kinds.SetAdmissionHooks(deps.Registry, coreKinds.Secrets, admissionchain.Hooks[corev1.Secret]{
		Mutate: recordRequester, Writable: []string{requesterAnnotation},
	})
	a.Default = coreKinds.NewDefault(a.table.Resource, defaultName, func(tx *kv.Tx, cluster logicalcluster.ID, namespace string) error {
		return a.table.Ensure(tx, cluster, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: defaultName, Namespace: namespace}})
	})
	if err := builtin.AddType(deps.Registry.Go, authenticationv1.SchemeGroupVersion, defaultTokenRequest); err != nil {
		return nil, err
	}
	return a, kinds.Serve(deps.Registry, catalog.Support, builtin.Kind[corev1.ServiceAccount]{
		GroupVersion: corev1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "serviceaccounts", Singular: "serviceaccount", ShortNames: []string{"sa"}},
		Namespaced:   true,
		List:         &corev1.ServiceAccountList{},
		Store:        a.table,
		Behaviour:    builtin.Behaviour[corev1.ServiceAccount]{Prepare: prepare, Validate: validate},
		Columns: []metav1.TableColumnDefinition{
			{Name: "Secrets", Type: "string", Description: corev1.ServiceAccount{}.SwaggerDoc()["secrets"]}, builtin.AgeColumn,
		},
		Cells: func(account *corev1.ServiceAccount) []any {
			return []any{int64(len(account.Secrets)), builtin.Age(account)}
		},
		ReturnDeleted: true,
		Wrap:          func(_ *registry.Store, storages map[string]rest.Storage) { storages["token"] = tokenRequests{a} },
	})
}

// prepare keeps only the names of Secrets, which must be in the account's own namespace.
func prepare(_ context.Context, next, _ *corev1.ServiceAccount) {
	for i, secret := range next.Secrets {
		next.Secrets[i] = corev1.ObjectReference{Name: secret.Name}
	}
}

func validate(_ context.Context, next, _ *corev1.ServiceAccount) field.ErrorList {
	return builtin.ValidateMeta(next, true, apivalidation.ValidateServiceAccountName)
}
