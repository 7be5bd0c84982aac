package apiserver

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// The paths at which a verifier of service account tokens finds their keys.
const (
	IssuerDiscoveryPath = "/.well-known/openid-configuration"
	IssuerKeysPath      = "/openid/v1/jwks"
)

// Endpoint answers a GET at a fixed path. This file says who gets that far.
type Endpoint func(http.ResponseWriter, *http.Request) error

// JSONEndpoint sends what answer returns.
func JSONEndpoint[T any](answer func(*http.Request) (T, error)) Endpoint {
	return func(w http.ResponseWriter, req *http.Request) error {
		body, err := answer(req)
		if err == nil {
			responsewriters.WriteRawJSON(http.StatusOK, body, w)
		}
		return err
	}
}

// IsPublic reports a path that needs no credentials, since it tells how to get or check them, and nothing of any tenant.
func IsPublic(path string) bool {
	return path == access.LoginPath || path == IssuerDiscoveryPath || path == IssuerKeysPath
}

// isAboutInstallation reports the endpoints that belong to no workspace, so that no role is needed for them.
// The list of workspaces is open to all since it has each item authorized.
func isAboutInstallation(parsed *address) bool {
	return parsed.path == "" && (IsPublic(parsed.rest) || parsed.rest == access.WorkspacesPath)
}

func asksForSubjects(parsed *address) bool {
	return strings.TrimSuffix(parsed.rest, "/") == access.SubjectsPath
}

// admitSubjects asks for the right to read what the answer is made of. No virtual workspace offers that.
func (h *handler) admitSubjects(ctx context.Context, attributes authorizer.Attributes) error {
	if addressOf(ctx).virtual != nil {
		return Refuse(attributes, userinfo.AccessDenied)
	}
	for _, resource := range []string{"clusterrolebindings", "rolebindings"} {
		err := h.authorizeInWorkspace(ctx, authorizer.AttributesRecord{
			User: attributes.GetUser(), Verb: "list", ResourceRequest: true, APIGroup: rbacv1.GroupName, APIVersion: "v1",
			Resource: resource,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (h *handler) endpointRoutes() (routes []route) {
	for _, path := range slices.Sorted(maps.Keys(h.Endpoints)) {
		routes = append(routes, route{path: path, serverWide: path != access.SubjectsPath && !isBelow(path, report.Path),
			serve: func(w http.ResponseWriter, req *http.Request) {
				if err := h.Endpoints[path](w, req); err != nil {
					fail(w, req, err)
				}
			}})
	}
	return routes
}
