package apiserver

import (
	"context"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// Router takes requests to the shards of their workspaces.
type Router interface {
	// Route forwards a request and returns no id, unless the path leads back to this shard, or nowhere.
	// from is how far the path has been followed, and urlPath the request's with another workspace in it.
	Route(
		w http.ResponseWriter, req *http.Request, path logicalcluster.Path, from directory.Step, urlPath func(logicalcluster.Path) string,
	) (here logicalcluster.ID, _ error)
	// Misdirected answers a request that a member sent here on an outdated guess, and reports whether it was one.
	Misdirected(w http.ResponseWriter, req *http.Request) bool
}

// withMembers authenticates the requests of other members, and leaves all others to users.
func (f *front) withMembers(next, users http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller, err := f.peers.Caller(req)
		switch {
		case err != nil:
			filters.WithFailedAuthenticationAudit(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				fail(w, req, apierrors.NewUnauthorized(err.Error()))
			}), f.auditSink, f.auditPolicy).ServeHTTP(w, req)
		case caller == nil:
			users.ServeHTTP(w, req)
		default:
			who := caller.For
			if who == nil {
				// The name is for the audit log. No role can give it anything.
				who = &user.DefaultInfo{Name: "system:coppice:" + string(caller.Role) + ":" + caller.Name}
			}
			addressOf(req.Context()).member = caller
			next.ServeHTTP(w, req.WithContext(request.WithUser(req.Context(), who)))
		}
	})
}

// isMembersCall reports a request that is for a member's method, or that a member makes for itself.
func isMembersCall(ctx context.Context) bool {
	parsed := addressOf(ctx)
	return (parsed.member != nil && parsed.member.For == nil) || (parsed.path == "" && isBelow(parsed.rest, rpc.Path))
}

// admitMembersCall lets members call their methods, and nobody else; and lets members do nothing else.
func admitMembersCall(ctx context.Context, attributes authorizer.Attributes) error {
	parsed := addressOf(ctx)
	if parsed.member == nil || parsed.member.For != nil || parsed.path != "" || !isBelow(parsed.rest, rpc.Path) {
		return Refuse(attributes, userinfo.AccessDenied)
	}
	return nil
}

func (h *handler) serveMember(w http.ResponseWriter, req *http.Request) {
	if req.Method != http.MethodPost {
		fail(w, req, errBadMethod)
		return
	}
	parsed := addressOf(req.Context())
	if parsed.rest == membersBackupPath && parsed.member.ID == joinfile.Root {
		h.serveOwnBackup(w, req)
		return
	}
	answer, err := h.Peers.Answer(req.Context(), parsed.member.ID, strings.TrimPrefix(parsed.rest, rpc.Path+"/"), req.Body)
	if err != nil {
		fail(w, req, err)
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, answer, w)
}

// withRouting forwards a request for another shard's workspace. One that has
// been forwarded goes no further: if its workspace is not here, there is none.
func (h *handler) withRouting(next http.Handler) http.Handler {
	back := h.withAuditedCluster(next)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		parsed := addressOf(ctx)
		switch {
		case parsed.member != nil:
			if parsed.virtual != nil && logicalcluster.From(ctx) == logicalcluster.Wildcard && !h.Peers.Alone() {
				warning.AddWarning(ctx, "",
					"this covers only the root shard: each shard serves its own workspaces at its own virtual workspace URL")
			}
			info, err := h.Clusters.Get(h.DB.Read(ctx), logicalcluster.From(ctx))
			if err != nil {
				fail(w, req, err)
			} else if info != nil || !h.Router.Misdirected(w, req) {
				next.ServeHTTP(w, req)
			}
		case parsed.elsewhere == nil:
			next.ServeHTTP(w, req)
		default:
			forwarded := &stateOf(ctx).measurement.uncounted
			forwarded.Store(true)
			here, err := h.Router.Route(w, req, parsed.path, *parsed.elsewhere, parsed.urlPath)
			forwarded.Store(err == nil && here == "")
			if err != nil {
				fail(w, req, err)
			} else if here != "" {
				back.ServeHTTP(w, req.WithContext(logicalcluster.With(ctx, here)))
			}
		}
	})
}

// urlPath returns the address with another workspace in it. An empty path gives one that names none.
func (a *address) urlPath(path logicalcluster.Path) string {
	if path == "" {
		return a.rest
	}
	return a.service + clustersPrefix + string(path) + a.rest
}
