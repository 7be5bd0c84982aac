package apiserver

import (
	"context"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// withImpersonation has the upstream filter read the headers, but decides itself:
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
				who, needed, err := h.impersonate(req.Context(), needed)
				if err != nil {
					refuse(w, req, err)
					return
				}
				audit.LogImpersonatedUser(req.Context(), who, "")
				stateOf(req.Context()).impersonation = needed
				req = req.WithContext(request.WithUser(req.Context(), who))
			}
			next.ServeHTTP(w, req)
		})
		impersonation.WithImpersonation(decide, collect, codecs).ServeHTTP(w, req)
	})
}

func impersonates(req *http.Request) bool {
	for name := range req.Header {
		if strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}

// impersonate finds the wanted user in ctx, and the caller in the rights that the headers take. It returns those with the warrants'.
func (h *handler) impersonate(ctx context.Context, needed []authorizer.Attributes) (user.Info, []authorizer.Attributes, error) {
	const notAllowed = "impersonation is not allowed for the requestor: "
	caller := needed[0].GetUser()
	if addressOf(ctx).virtual != nil && !userinfo.In(caller, userinfo.Masters) {
		// A virtual workspace spans workspaces, so none of them can vouch for a name.
		return nil, nil, Refuse(needed[0], notAllowed+"virtual workspaces take only the caller's own identity")
	}
	if err := h.decideAll(ctx, needed); err != nil {
		return nil, nil, err
	}
	wanted, _ := request.UserFrom(ctx)
	who, lenders, err := userinfo.Impersonate(logicalcluster.From(ctx), caller, wanted)
	if err != nil {
		return nil, nil, Refuse(needed[0], notAllowed+err.Error())
	}
	var further []authorizer.Attributes
	for _, lender := range lenders {
		further = append(further, rightsToBecome(caller, lender)...)
	}
	return who, append(needed, further...), h.decideAll(ctx, further)
}

func (h *handler) decideAll(ctx context.Context, rights []authorizer.Attributes) error {
	for _, right := range rights {
		if _, err := h.decide(ctx, right); err != nil {
			return err
		}
	}
	return nil
}

// rightsToBecome returns what the upstream filter would ask if the user of a warrant stood in the headers.
func rightsToBecome(caller, lender user.Info) (rights []authorizer.Attributes) {
	add := func(right authorizer.AttributesRecord) {
		right.User, right.Verb, right.ResourceRequest = caller, "impersonate", true
		rights = append(rights, right)
	}
	if namespace, name, err := serviceaccount.SplitUsername(lender.GetName()); err == nil {
		add(authorizer.AttributesRecord{Resource: "serviceaccounts", Namespace: namespace, Name: name})
	} else {
		add(authorizer.AttributesRecord{Resource: "users", Name: lender.GetName()})
	}
	for _, group := range lender.GetGroups() {
		add(authorizer.AttributesRecord{Resource: "groups", Name: group})
	}
	for key, values := range lender.GetExtra() {
		for _, value := range values {
			add(authorizer.AttributesRecord{APIGroup: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value})
		}
	}
	return rights
}
