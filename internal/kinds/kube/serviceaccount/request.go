package serviceaccount

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	tokenjwt "k8s.io/apiserver/pkg/authentication/token/jwt"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The life of a requested token, in seconds.
const (
	shortestLife = 10 * 60
	defaultLife  = 60 * 60
	longestLife  = 1 << 32
)

var requestKind = authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")

// tokenRequests is the subresource serviceaccounts/token.
type tokenRequests struct{ *Accounts }

var (
	_ rest.NamedCreater                   = tokenRequests{}
	_ rest.GroupVersionKindProvider       = tokenRequests{}
	_ rest.SubresourceObjectMetaPreserver = tokenRequests{}
)

func (tokenRequests) New() runtime.Object { return &authenticationv1.TokenRequest{} }
func (tokenRequests) Destroy()            {}

func (tokenRequests) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return requestKind
}

// PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate keeps the UID, which is a precondition.
func (tokenRequests) PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate() bool { return true }

func defaultTokenRequest(wanted *authenticationv1.TokenRequest) {
	if wanted.Spec.ExpirationSeconds == nil {
		wanted.Spec.ExpirationSeconds = new(int64(defaultLife))
	}
}

func (t tokenRequests) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	wanted, r := obj.(*authenticationv1.TokenRequest), t.deps.Objects.DB.Read(ctx)
	account, err := t.findAccount(r, name)
	if err != nil {
		return nil, object.APIError(err)
	}
	defaultTokenRequest(wanted)
	if err := validateRequest(wanted, account); err != nil {
		return nil, err
	}
	wanted.ObjectMeta = metav1.ObjectMeta{
		Name: name, Namespace: account.Namespace, UID: account.UID, CreationTimestamp: metav1.Now().Rfc3339Copy(),
	}
	wanted.Status = authenticationv1.TokenRequestStatus{}
	if len(wanted.Spec.Audiences) == 0 {
		wanted.Spec.Audiences = t.config.Audiences
	}
	if err := admit(ctx, wanted.DeepCopy()); err != nil {
		return nil, err
	}
	secret, err := t.findBound(r, account.Namespace, wanted.Spec.BoundObjectRef)
	if err != nil {
		return nil, object.APIError(err)
	}
	return wanted, t.issue(ctx, wanted, &holder{logicalcluster.From(ctx), account.Namespace, referenceTo(account), secret})
}

// findAccount hides what the request's virtual workspace hides.
func (t tokenRequests) findAccount(r *kv.Reader, name string) (*corev1.ServiceAccount, error) {
	ctx := r.Context()
	stored, err := t.deps.Objects.Get(r, t.table.Resource.Ref(logicalcluster.From(ctx), request.NamespaceValue(ctx), name))
	if err != nil {
		return nil, err
	}
	shown, err := object.TargetFrom(ctx).Shows(stored)
	if err != nil {
		return nil, err
	}
	if !shown {
		return nil, apierrors.NewNotFound(t.table.Resource.GroupResource(), name)
	}
	return t.table.Open(stored)
}

func validateRequest(wanted *authenticationv1.TokenRequest, account *corev1.ServiceAccount) error {
	invalid := func(name string, cause *field.Error) error {
		return apierrors.NewInvalid(requestKind.GroupKind(), name, field.ErrorList{cause})
	}
	switch life, path := *wanted.Spec.ExpirationSeconds, field.NewPath("spec", "expirationSeconds"); {
	case wanted.Name != "" && wanted.Name != account.Name:
		return invalid(account.Name, field.Invalid(field.NewPath("metadata", "name"),
			wanted.Name, "must match the service account name if specified"))
	case wanted.UID != "" && wanted.UID != account.UID:
		return apierrors.NewConflict(schema.GroupResource{Group: requestKind.Group, Resource: requestKind.Kind}, account.Name,
			fmt.Errorf("the UID in the token request (%s) does not match the UID of the service account (%s)", wanted.UID, account.UID))
	case life < shortestLife:
		return invalid("", field.Invalid(path, life, "may not specify a duration less than 10 minutes"))
	case life > longestLife:
		return invalid("", field.Invalid(path, life, "may not specify a duration larger than 2^32 seconds"))
	case len(wanted.Spec.Attestations) > 0:
		return invalid("", field.Forbidden(field.NewPath("spec", "attestations"), "this server attests nothing"))
	}
	return nil
}

// findBound returns nil for a token that is bound to nothing but its account.
func (t tokenRequests) findBound(r *kv.Reader, namespace string, ref *authenticationv1.BoundObjectReference) (*reference, error) {
	if ref == nil {
		return nil, nil
	}
	if kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind); kind.GroupKind() != (schema.GroupKind{Kind: "Secret"}) {
		return nil, apierrors.NewBadRequest("cannot bind token to object of type " + kind.String())
	}
	secret, err := t.core.Secrets.Get(r, logicalcluster.From(r.Context()), namespace, ref.Name)
	switch {
	case err != nil:
		return nil, err
	case secret == nil:
		return nil, apierrors.NewNotFound(t.core.Secrets.Resource.GroupResource(), ref.Name)
	case ref.UID != "" && ref.UID != secret.UID:
		return nil, apierrors.NewConflict(schema.GroupResource{Resource: ref.Kind},
			ref.Name, errors.New("the UID in the bound object reference ("+
				string(ref.UID)+") does not match the UID in record. The object might have been deleted and then recreated"))
	}
	return new(referenceTo(secret)), nil
}

// issue fills in the status.
func (t tokenRequests) issue(ctx context.Context, wanted *authenticationv1.TokenRequest, h *holder) (err error) {
	life := wanted.Spec.ExpirationSeconds
	if limit := int64(t.config.maxExpiration.Seconds()); limit > 0 && *life > limit {
		warning.AddWarning(ctx, "", fmt.Sprintf("requested expiration of %d seconds shortened to %d seconds", *life, limit))
		*life = limit
	}
	now, id := wanted.CreationTimestamp.Time, string(uuid.NewUUID())
	expiry := now.Add(time.Duration(*life) * time.Second)
	audit.AddAuditAnnotation(ctx, serviceaccount.IssuedCredentialIDAuditAnnotationKey, tokenjwt.CredentialIDForJTI(id))
	wanted.Status.ExpirationTimestamp = metav1.NewTime(expiry)
	wanted.Status.Token, err = t.keys.bound.sign(&claims{Bound: h, RegisteredClaims: jwt.RegisteredClaims{
		Issuer: t.config.Issuers[0], Subject: t.config.subjectOf(h, wanted.Spec.Audiences),
		Audience: wanted.Spec.Audiences, ID: id,
		IssuedAt: jwt.NewNumericDate(now), NotBefore: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(expiry),
	}})
	return err
}
