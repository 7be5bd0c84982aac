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
	// Misdirected answers a request that a member sent here on an outdated guess, or for a workspace that has been moved,
	// and reports whether it was one. elsewhere is another shard's workspace that the path has led to, if any.
	Misdirected(w http.ResponseWriter, req *http.Request, elsewhere logicalcluster.ID) (bool, error)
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
		var err error
		switch {
		case parsed.member != nil:
			err = h.serveForwarded(next, w, req)
		case parsed.elsewhere != nil:
			err = h.forward(back, w, req, *parsed.elsewhere)
		default:
			var served bool
			if served, err = h.serveOwn(next, w, req); err == nil && !served {
				err = h.forward(back, w, req, directory.Step{ID: logicalcluster.From(ctx)})
			}
		}
		if err != nil {
			fail(w, req, err)
		}
	})
}

// forward has back serve a request whose path turns out to lead to this shard, or nowhere.
func (h *handler) forward(back http.Handler, w http.ResponseWriter, req *http.Request, from directory.Step) error {
	ctx := req.Context()
	parsed, forwarded := addressOf(ctx), &stateOf(ctx).measurement.uncounted
	forwarded.Store(true)
	here, err := h.Router.Route(w, req, parsed.path, from, parsed.urlPath)
	forwarded.Store(err == nil && here == "")
	if err == nil && here != "" {
		back.ServeHTTP(w, req.WithContext(logicalcluster.With(ctx, here)))
	}
	return err
}

// serveForwarded serves a member's request, or tells the member that its workspace is not here.
func (h *handler) serveForwarded(next http.Handler, w http.ResponseWriter, req *http.Request) error {
	ctx := req.Context()
	id, parsed := logicalcluster.From(ctx), addressOf(ctx)
	if parsed.virtual != nil && id == logicalcluster.Wildcard && !h.Peers.Alone() {
		warning.AddWarning(ctx, "",
			"this covers only the root shard: each shard serves its own workspaces at its own virtual workspace URL")
	}
	info, err := h.Clusters.Get(h.DB.Read(ctx), id)
	if err != nil && h.Placement.Owns(id) {
		return err
	}
	if info != nil {
		if served, err := h.serveOwn(next, w, req); err != nil || served {
			return err
		}
	}
	left := logicalcluster.Unknown
	if parsed.elsewhere != nil {
		left = parsed.elsewhere.ID
	} else if info != nil || !h.Placement.Owns(id) {
		left = id
	}
	misdirected, err := h.Router.Misdirected(w, req, left)
	if err == nil && !misdirected {
		next.ServeHTTP(w, req)
	}
	return err
}

// urlPath returns the address with another workspace in it. An empty path gives one that names none.
func (a *address) urlPath(path logicalcluster.Path) string {
	if path == "" {
		return a.rest
	}
	return a.service + clustersPrefix + string(path) + a.rest
}
