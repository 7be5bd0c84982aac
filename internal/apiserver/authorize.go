package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// What the audit event says of authorization.
const (
	decisionAnnotation = "authorization.k8s.io/decision"
	reasonAnnotation   = "authorization.k8s.io/reason"
)

// withAuthorization differs from the upstream filter in knowing of virtual workspaces, and in answering 503 to an outage.
func (h *handler) withAuthorization(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		stateOf(req.Context()).rawQuery = req.URL.RawQuery
		ctx, err := h.authorizeRequest(req.Context())
		if err != nil {
			refuse(w, req, err)
			return
		}
		audit.AddAuditAnnotation(ctx, decisionAnnotation, "allow")
		next.ServeHTTP(w, setContext(ctx, req))
	})
}

// refuse answers a request that is not let in, and has the audit event say so.
func refuse(w http.ResponseWriter, req *http.Request, err error) {
	if ctx := req.Context(); apierrors.IsForbidden(err) {
		audit.AddAuditAnnotation(ctx, decisionAnnotation, "forbid")
		if _, explained := audit.AuditContextFrom(ctx).GetEventAnnotation(reasonAnnotation); !explained {
			audit.AddAuditAnnotation(ctx, reasonAnnotation, err.Error())
		}
	}
	fail(w, req, err)
}

// authorizeRequest returns the context in which an allowed request goes on. A few routes have rules of their own.
// All others are decided by their workspace, in the last case.
func (h *handler) authorizeRequest(ctx context.Context) (context.Context, error) {
	attributes, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return nil, err
	}
	switch parsed := addressOf(ctx); {
	case isMembersCall(ctx):
		err = admitMembersCall(ctx, attributes)
	case parsed.mount != nil:
		err = h.admitMount(ctx, attributes)
	case asksForBackup(ctx):
		err = h.admitBackup(ctx, attributes)
	case logicalcluster.From(ctx) == logicalcluster.Unknown && userinfo.In(attributes.GetUser(), userinfo.Masters):
		err = apierrors.NewNotFound(workspacesResource, string(parsed.path))
	case isAboutInstallation(parsed):
	case asksForSubjects(parsed):
		err = h.admitSubjects(ctx, attributes)
	case isBelow(parsed.rest, report.Path):
		err = h.admitReport(ctx, attributes)
	case h.actionFor(attributes) != nil:
		err = h.admitAction(ctx, attributes)
	case parsed.virtual != nil:
		ctx, err = h.enter(ctx, parsed.virtual, attributes)
	case h.asksForHome(ctx):
		// Config.Homes decides.
	default:
		err = h.authorizeInWorkspace(ctx, attributes)
	}
	if err != nil {
		return nil, err
	}
	return ctx, h.refuseClosed(ctx, attributes)
}

// authorizeInWorkspace decides on an ordinary request. The server's admins could get into any workspace, so they are told if there is none.
func (h *handler) authorizeInWorkspace(ctx context.Context, attributes authorizer.Attributes) error {
	id := logicalcluster.From(ctx)
	if !userinfo.In(attributes.GetUser(), userinfo.Admins) {
		return h.authorize(ctx, attributes)
	}
	if id != logicalcluster.Unknown {
		refusal := h.authorize(ctx, attributes)
		if !apierrors.IsForbidden(refusal) || !id.IsGenerated() {
			return refusal
		}
		if info, err := h.Clusters.Get(h.DB.Read(ctx), id); err != nil || info != nil {
			return refusal
		}
	}
	return Refuse(attributes, fmt.Sprintf("%s: the workspace %q does not exist", userinfo.AccessDenied, addressOf(ctx).path))
}

// authorize decides on the request itself.
func (h *handler) authorize(ctx context.Context, attributes authorizer.Attributes) error {
	reason, err := h.decide(ctx, attributes)
	if err == nil {
		audit.AddAuditAnnotation(ctx, reasonAnnotation, reason)
	}
	return err
}

// decide returns why something is allowed, or the error to answer with. Why it is refused goes to the audit event alone.
func (h *handler) decide(ctx context.Context, attributes authorizer.Attributes) (string, error) {
	decision, reason, err := h.Authorizer.Authorize(ctx, attributes)
	switch {
	case err != nil:
		return "", err
	case logicalcluster.From(ctx) == logicalcluster.Unknown:
		reason = "the workspace does not exist"
	case decision == authorizer.DecisionAllow:
		return reason, nil
	}
	audit.AddAuditAnnotation(ctx, reasonAnnotation, reason)
	return "", Refuse(attributes, userinfo.AccessDenied)
}

// Refuse returns the 403 for a request.
func Refuse(attributes authorizer.Attributes, reason string) error {
	return responsewriters.ForbiddenStatusError(attributes, reason)
}

// refuseClosed is for those who have been let in, so it tells others nothing.
// It leaves open what it takes to make the cluster active again with kubectl.
func (h *handler) refuseClosed(ctx context.Context, attributes authorizer.Attributes) error {
	if !attributes.IsResourceRequest() && (strings.HasPrefix(attributes.GetPath(), "/openapi") || isDiscoveryPath(attributes.GetPath())) {
		return nil
	}
	resource := h.Clusters.Store.Resource
	if attributes.GetAPIGroup() == resource.Group && attributes.GetResource() == resource.Name {
		return nil
	}
	info, err := h.Clusters.Get(h.DB.Read(ctx), logicalcluster.From(ctx))
	switch {
	case info == nil:
		return err
	case info.Phase == core.PhaseInactive:
		return apierrors.NewForbidden(resource.GroupResource(), core.LogicalClusterName, errors.New("logical cluster is marked inactive"))
	case info.Phase == core.PhaseUnavailable:
		return apierrors.NewServiceUnavailable("Not available. The conditions of the Workspace say why.")
	}
	return h.refuseHidden(ctx, attributes)
}
