package apiserver

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/version"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	metricsPath = "/metrics"
	profilePath = "/debug/pprof"
)

var healthPaths = []string{"/healthz", "/livez", "/readyz"}

func isHealthPath(path string) bool  { return slices.Contains(healthPaths, path) }
func isProfilePath(path string) bool { return isBelow(path, profilePath) }
func isDiscoveryPath(path string) bool {
	return isBelow(path, "/api") || isBelow(path, "/apis")
}

func isBelow(path, root string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == '/')
}

// route is a URL that names no resource.
type route struct {
	path string
	// subtree takes the paths below it too.
	subtree bool
	// serverWide routes exist only without a prefix: they tell of all tenants.
	serverWide bool
	serve      http.HandlerFunc
}

func (h *handler) newRoutes(metrics http.Handler) []route {
	routes := []route{
		{path: "/", serve: h.servePaths},
		{path: "/api", subtree: true, serve: h.serveDiscovery},
		{path: "/apis", subtree: true, serve: h.serveDiscovery},
		{path: backup.Path, serverWide: true, serve: h.serveBackup},
		{path: "/healthz", serve: h.serveReadiness},
		{path: "/livez", serve: func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") }},
		{path: metricsPath, serverWide: true, serve: metrics.ServeHTTP},
		{path: openAPIV2Path, serve: h.withCurrentSchemas(h.serveOpenAPIV2)},
		{path: openAPIV3Path, subtree: true, serve: h.withCurrentSchemas(h.serveOpenAPIV3)},
		{path: "/readyz", serve: h.serveReadiness},
		{path: "/version", serve: func(w http.ResponseWriter, _ *http.Request) {
			responsewriters.WriteRawJSON(http.StatusOK, version.Info, w)
		}},
	}
	routes = append(routes, h.endpointRoutes()...)
	if h.Profiling {
		routes = append(routes, route{path: profilePath, subtree: true, serverWide: true, serve: serveProfile})
	}
	return routes
}

var (
	errNoRoute   = routingError(http.StatusNotFound)
	errBadMethod = routingError(http.StatusMethodNotAllowed)
)

// routingError is the Status that kube-apiserver's router gives.
func routingError(code int) error {
	err := apierrors.NewGenericServerResponse(code, "", schema.GroupResource{}, "", "", 0, false)
	err.ErrStatus.Details = &metav1.StatusDetails{}
	return err
}

func (h *handler) route(w http.ResponseWriter, req *http.Request) {
	info, _ := request.RequestInfoFrom(req.Context())
	switch {
	case isMembersCall(req.Context()):
		h.serveMember(w, req)
	case h.asksForHome(req.Context()):
		group := tenancy.SchemeGroupVersion
		stateOf(req.Context()).measurement.subject.Store(&subject{group: group.Group, version: group.Version, resource: "workspaces"})
		h.serveHome(w, req)
	case info.IsResourceRequest:
		if err := h.serveResource(w, req, info); err != nil {
			fail(w, req, err)
		}
	default:
		h.routeNonResource(w, req, info.Path)
	}
}

func (h *handler) routeNonResource(w http.ResponseWriter, req *http.Request, path string) {
	if served, err := h.serveAction(w, req, path); served {
		if err != nil {
			fail(w, req, err)
		}
		return
	}
	prefixed := addressOf(req.Context()).path != ""
	for _, route := range h.routes {
		if (route.serverWide && prefixed) ||
			(path != route.path && path != route.path+"/" && (!route.subtree || !isBelow(path, route.path))) {
			continue
		}
		if req.Method == http.MethodGet || req.Method == http.MethodHead {
			stateOf(req.Context()).measurement.subject.Store(&subject{subresource: route.path})
			route.serve(w, req)
		} else {
			fail(w, req, errBadMethod)
		}
		return
	}
	fail(w, req, errNoRoute)
}

// servePaths lists the routes, as kube-apiserver does at its root.
func (h *handler) servePaths(w http.ResponseWriter, req *http.Request) {
	var list metav1.RootPaths
	for _, route := range h.routes[1:] {
		if !route.serverWide || addressOf(req.Context()).path == "" {
			list.Paths = append(list.Paths, route.path)
		}
	}
	if addressOf(req.Context()).path == "" {
		list.Paths = append(list.Paths, h.sideEntrances()...)
	}
	for _, action := range h.Actions {
		if !slices.Contains(list.Paths, action.Path) {
			list.Paths = append(list.Paths, action.Path)
		}
	}
	responsewriters.WriteRawJSON(http.StatusOK, list, w)
}

// sideEntrances are the routes that decide for themselves who gets in. Braces mark their parameters.
func (h *handler) sideEntrances() (paths []string) {
	paths = append(paths, rpc.Path)
	if h.Console != nil {
		paths = append(paths, ConsolePath)
	}
	for _, name := range slices.Sorted(maps.Keys(h.Services)) {
		path := servicesPrefix + name
		for _, parameter := range h.Services[name].Parameters {
			path += "/{" + parameter + "}"
		}
		paths = append(paths, path)
	}
	if h.Homes != nil {
		paths = append(paths, clustersPrefix+string(logicalcluster.Root)+homePath)
	}
	return paths
}

func (f *front) refuseWhileStopping(w http.ResponseWriter) (refused bool) {
	select {
	case <-f.draining:
		writeText(w, http.StatusServiceUnavailable, "shutting down")
		return true
	default:
		return false
	}
}

func (h *handler) serveReadiness(w http.ResponseWriter, req *http.Request) {
	if h.refuseWhileStopping(w) || h.refuseExpired(w) {
		return
	}
	ctx, cancel := context.WithTimeout(req.Context(), 2*time.Second)
	defer cancel()
	if _, err := h.DB.Read(ctx).Page(kv.Meta, kv.PageOptions{Limit: 1}); err != nil {
		klog.ErrorS(err, "The readiness check could not read the store")
		writeText(w, http.StatusServiceUnavailable, "the store is unavailable")
		return
	}
	if err := h.KeysHealthy(req); err != nil {
		klog.ErrorS(err, "The readiness check found a KMS plugin that does not work")
		writeText(w, http.StatusServiceUnavailable, "a KMS plugin is unavailable")
		return
	}
	writeText(w, http.StatusOK, "ok")
}

func writeText(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_, _ = fmt.Fprint(w, text) // it fails only if the client has left
}

func serveProfile(w http.ResponseWriter, req *http.Request) {
	switch strings.TrimPrefix(req.URL.Path, profilePath) {
	case "/profile":
		pprof.Profile(w, req)
	case "/trace":
		pprof.Trace(w, req)
	default:
		pprof.Index(w, req)
	}
}
