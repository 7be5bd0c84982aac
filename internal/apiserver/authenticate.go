package apiserver

import (
	"errors"
	"net/http"

	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// withAuthentication answers 503, not 401, if the store or a webhook could not say whether a token still holds.
func (f *front) withAuthentication(next http.Handler) http.Handler {
	next = f.withCredentialCheck(next)
	authenticate := authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := f.authenticator.AuthenticateRequest(req)
		stateOf(req.Context()).authenticationError = err
		return response, ok, err
	})
	unauthorized := filters.Unauthorized(codecs)
	failed := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if outage := outageIn(stateOf(req.Context()).authenticationError); outage != nil {
			fail(w, req, outage)
		} else {
			unauthorized.ServeHTTP(w, req)
		}
	})
	upstream := filters.WithAuthentication(next, authenticate,
		filters.WithFailedAuthenticationAudit(failed, f.auditSink, f.auditPolicy), nil, nil)
	anyone := f.withMembers(next, upstream)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		keepCredential(req)
		anyone.ServeHTTP(w, req)
	})
}

// outageIn returns nil unless an authenticator has failed for want of an answer.
func outageIn(err error) error {
	// The upstream unions gather their errors in a form that errors.As cannot look into.
	causes := utilerrors.Flatten(utilerrors.NewAggregate([]error{err}))
	if causes == nil || !errors.Is(causes, kv.ErrUnavailable) {
		return nil
	}
	return errors.Join(causes.Errors()...)
}

// withServiceAccountHome takes a service account that names no workspace to its own,
// so that clients made for a plain cluster work. The server's own paths stay as they are.
// Those that it takes there go on through atHome.
func withServiceAccountHome(next, atHome http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		parsed := addressOf(ctx)
		who, _ := request.UserFrom(ctx)
		home := userinfo.Home(who)
		if parsed.path != "" || home == "" || home.IsSystem() || parsed.rest == metricsPath || isHealthPath(parsed.rest) ||
			isAboutInstallation(parsed) {
			next.ServeHTTP(w, req)
			return
		}
		stateOf(ctx).address = &address{path: logicalcluster.Path(home), rest: parsed.rest, member: parsed.member}
		atHome.ServeHTTP(w, req)
	})
}
