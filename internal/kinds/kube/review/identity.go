package review

import (
	"context"
	"errors"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func reviewSelf(ctx context.Context, review *authenticationv1.SelfSubjectReview) error {
	who, _ := request.UserFrom(ctx)
	review.ObjectMeta = metav1.ObjectMeta{CreationTimestamp: metav1.Now()}
	review.Status.UserInfo = describe(who)
	return nil
}

// reviewToken gives one answer for every token that does not hold here. That
// includes the live token of another workspace's account: the asker would learn
// of that workspace, and could take the name for one of its own accounts.
func (r reviewer) reviewToken(ctx context.Context, review *authenticationv1.TokenReview) error {
	if review.Spec.Token == "" {
		return apierrors.NewBadRequest("token is required for TokenReview in authentication")
	}
	if len(review.Spec.Audiences) > 0 {
		ctx = authenticator.WithAudiences(ctx, review.Spec.Audiences)
	}
	bearer := &http.Request{Header: http.Header{"Authorization": {"Bearer " + review.Spec.Token}}}
	response, ok, err := r.bearers.AuthenticateRequest(bearer.WithContext(ctx))
	if errors.Is(err, kv.ErrUnavailable) {
		return err
	}
	if !ok || belongsElsewhere(response.User, logicalcluster.From(ctx)) {
		klog.V(2).InfoS("A TokenReview refused a token", "cluster", logicalcluster.From(ctx), "ofAnotherWorkspace", ok, "err", err)
		review.Status = authenticationv1.TokenReviewStatus{Error: "invalid bearer token"}
		return nil
	}
	review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: describe(response.User), Audiences: response.Audiences}
	return nil
}

func belongsElsewhere(who user.Info, here logicalcluster.ID) bool {
	return userinfo.IsServiceAccount(who) && userinfo.Home(who) != here
}

func describe(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{
		Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{},
	}
	for key, values := range who.GetExtra() {
		info.Extra[key] = values
	}
	return info
}
