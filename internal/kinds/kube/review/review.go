package review

import (
	"context"
	"errors"
	"reflect"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type reviewer struct {
	access  *authz.Authorizer
	bearers authenticator.Request
}

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
}

// Install serves the kinds. bearers recognises a request by its bearer token.
func Install(deps Deps, access *authz.Authorizer, bearers authenticator.Request) error {
	r := reviewer{access, bearers}
	authentication, authorization := authenticationv1.SchemeGroupVersion, authorizationv1.SchemeGroupVersion
	return errors.Join(
		add(deps, authentication, kind[authenticationv1.TokenReview]{answer: r.reviewToken}),
		add(deps, authentication, kind[authenticationv1.SelfSubjectReview]{answer: reviewSelf}),
		add(deps, authorization, kind[authorizationv1.SubjectAccessReview]{answer: r.reviewAccess}),
		add(deps, authorization, kind[authorizationv1.LocalSubjectAccessReview]{answer: r.reviewLocalAccess, namespaced: true}),
		add(deps, authorization, kind[authorizationv1.SelfSubjectAccessReview]{answer: r.reviewOwnAccess}),
		add(deps, authorization, kind[authorizationv1.SelfSubjectRulesReview]{answer: r.reviewOwnRules}),
	)
}

// kind is a storage that can only create, which it does by filling in the status.
type kind[T any] struct {
	answer     func(context.Context, *T) error
	namespaced bool
}

func add[T any](deps Deps, groupVersion schema.GroupVersion, k kind[T]) error {
	if err := builtin.AddType[T](deps.Registry.Go, groupVersion, nil); err != nil {
		return err
	}
	served, err := deps.Registry.Go.Serve(builtin.Resource{
		GroupVersion: groupVersion,
		Names:        descriptor.Names{Plural: k.GetSingularName() + "s", Singular: k.GetSingularName(), Kind: reflect.TypeFor[T]().Name()},
		Namespaced:   k.namespaced,
		Storages:     map[string]rest.Storage{"": k},
	})
	if err == nil {
		deps.Registry.AddServed(served, object.Resource{}, catalog.Never)
	}
	return err
}

func (kind[T]) New() runtime.Object     { return any(new(T)).(runtime.Object) }
func (kind[T]) Destroy()                {}
func (kind[T]) GetSingularName() string { return strings.ToLower(reflect.TypeFor[T]().Name()) }
func (k kind[T]) NamespaceScoped() bool { return k.namespaced }

func (k kind[T]) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	if err := admit(ctx, obj.DeepCopyObject()); err != nil {
		return nil, err
	}
	if err := k.answer(ctx, any(obj).(*T)); err != nil {
		return nil, object.APIError(err)
	}
	return obj, nil
}
