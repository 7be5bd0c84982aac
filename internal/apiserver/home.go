package apiserver

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Homes returns the caller's home workspace, which it may create, or refuses.
type Homes func(ctx context.Context, who user.Info) (*tenancy.Workspace, error)

const homePath = "/apis/tenancy.kcp.io/v1alpha1/workspaces/~"

func (h *handler) asksForHome(ctx context.Context) bool {
	parsed := addressOf(ctx)
	if h.Homes == nil || parsed.rest != homePath || parsed.virtual != nil || logicalcluster.From(ctx) != logicalcluster.Root {
		return false
	}
	info, _ := request.RequestInfoFrom(ctx)
	return info.Verb == "get"
}

func (h *handler) serveHome(w http.ResponseWriter, req *http.Request) {
	who, _ := request.UserFrom(req.Context())
	home, err := h.Homes(req.Context(), who)
	if err != nil {
		fail(w, req, err)
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, home, w)
}
