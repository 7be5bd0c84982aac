package serve

import (
	"context"
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/identity"
	"github.com/coppice-dev/coppice/internal/logical"
)

// withImpersonation has the stock filter read the headers, but decides itself:
// that filter knows no workspaces, and would answer an outage with 403.
func (h *handler) withImpersonation(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !impersonates(req) {
			next.ServeHTTP(w, req)
			return
		}
		var needed []authorizer.Attributes
		collect := authorizer.AuthorizerFunc(func(_ context.Context, right authorizer.Attributes) (authorizer.Decision, string, error) {
			needed = append(needed, right)
			return authorizer.DecisionAllow, "", nil
		})
		decide := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if len(needed) > 0 {
				who, err := h.impersonate(req.Context(), needed)
				if err != nil {
					refuse(w, req, err)
					return
				}
				audit.LogImpersonatedUser(req.Context(), who, "")
				req = req.WithContext(request.WithUser(context.WithValue(req.Context(), impersonationKey{}, needed), who))
			}
			next.ServeHTTP(w, req)
		})
		impersonation.WithImpersonation(decide, collect, codecs).ServeHTTP(w, req)
	})
}

type impersonationKey struct{}

// impersonationOf returns the rights that it took the caller to become the request's user.
func impersonationOf(ctx context.Context) []authorizer.Attributes {
	needed, _ := ctx.Value(impersonationKey{}).([]authorizer.Attributes)
	return needed
}

func impersonates(req *http.Request) bool {
	for name := range req.Header {
		if strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}

// impersonate finds the wanted user in ctx, and the caller in the rights that it takes.
func (h *handler) impersonate(ctx context.Context, needed []authorizer.Attributes) (user.Info, error) {
	const notAllowed = "impersonation is not allowed for the requestor: "
	caller := needed[0].GetUser()
	if addressOf(ctx).view != nil && !identity.In(caller, identity.Masters) {
		// A view spans workspaces, so none of them can vouch for a name.
		return nil, Refuse(needed[0], notAllowed+"virtual workspaces take only the caller's own identity")
	}
	for _, right := range needed {
		if _, err := h.decide(ctx, right); err != nil {
			return nil, err
		}
	}
	wanted, _ := request.UserFrom(ctx)
	who, err := identity.Impersonate(logical.From(ctx), caller, wanted)
	if err != nil {
		return nil, Refuse(needed[0], notAllowed+err.Error())
	}
	return who, nil
}
