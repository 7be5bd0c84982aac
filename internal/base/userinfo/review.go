package userinfo

import (
	"context"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// AccessDenied is the only reason that a refused caller is given.
const AccessDenied = "access denied"

type deepReviewKey struct{}

// WithDeepReview notes that a request has asked what the roles alone allow, whoever may enter the workspace.
func WithDeepReview(ctx context.Context) context.Context {
	return context.WithValue(ctx, deepReviewKey{}, true)
}

// WantsDeepReview reports whether a member of system:masters has asked for that.
func WantsDeepReview(ctx context.Context) bool {
	who, _ := request.UserFrom(ctx)
	return ctx.Value(deepReviewKey{}) != nil && In(who, Masters)
}
