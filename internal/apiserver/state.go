package apiserver

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// requestState is what this package's filters have learnt of one request. It travels in the context, since Kubernetes'
// own filters lie between them, and no other package can read it. Each field is set by the filter named, before any that reads it.
type requestState struct {
	// address is set by withAddress, and replaced by withServiceAccountHome.
	address *address
	// measurement is set by requestMetrics.count. It is nil in a proxy.
	measurement *measurement
	// credential has a watch's headers as they were before withAuthentication, which sets it. It is nil for other requests.
	credential *http.Request
	// authenticationError is why withAuthentication has found no user.
	authenticationError error
	// impersonation has the rights that it took the caller to become the request's user. It is set by withImpersonation.
	impersonation []authorizer.Attributes
	// payers are set by withPayers.
	payers payers
	// rawQuery is set by withAuthorization.
	rawQuery string
	// scope is set by withAuthorization if a virtual workspace has let the request in.
	scope *grantedScope
}

type stateKey struct{}

func withState(ctx context.Context, parsed *address) context.Context {
	return context.WithValue(ctx, stateKey{}, &requestState{address: parsed})
}

// stateOf returns an empty state outside a request, as in a job.
func stateOf(ctx context.Context) *requestState {
	if state, ok := ctx.Value(stateKey{}).(*requestState); ok {
		return state
	}
	return &requestState{}
}

func addressOf(ctx context.Context) *address { return stateOf(ctx).address }

func scopeOf(ctx context.Context) *grantedScope { return stateOf(ctx).scope }

// setContext is req.WithContext without the copy, which would be a filter's largest allocation. Only
// filters after withTimeout may use it, since those before it can outlive them and look at their own request.
func setContext(ctx context.Context, req *http.Request) *http.Request {
	*req = *req.WithContext(ctx)
	return req
}
