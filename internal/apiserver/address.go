package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const (
	clustersPrefix = "/clusters/"
	servicesPrefix = "/services/"
)

// address is a URL's path, split in front of its Kubernetes part. The URL
// itself is left as it came, for the audit log.
type address struct {
	// path is empty if the URL names no workspace.
	path logicalcluster.Path
	rest string
	// service is what comes before /clusters/.
	service string
	// elsewhere is set if the path leads, or may lead, to another shard.
	elsewhere *directory.Step
	// virtual is nil outside /services/.
	virtual VirtualWorkspace
	// mount is set by withMountRouting if the path is a mount's. The request's workspace is then the mount's parent.
	mount *mountAddress
	// member is set by authentication, if another member has sent the request.
	member *rpc.Caller
}

func (f *front) parseAddress(urlPath string) (*address, error) {
	if service, ok := strings.CutPrefix(urlPath, servicesPrefix); ok {
		return f.parseService(service)
	}
	after, ok := strings.CutPrefix(urlPath, clustersPrefix)
	if !ok {
		return &address{rest: urlPath}, nil
	}
	text, rest, _ := strings.Cut(after, "/")
	path, err := logicalcluster.ParsePath(text)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return &address{path: path, rest: "/" + rest}, nil
}

func (f *front) parseService(text string) (*address, error) {
	name, text, _ := strings.Cut(text, "/")
	service, known := f.services[name]
	if !known {
		return nil, statusError(http.StatusNotFound, metav1.StatusReasonNotFound,
			fmt.Sprintf("there is no virtual workspace named %.100q", name))
	}
	segments := strings.SplitN(text, "/", len(service.Parameters)+1)
	parameters, after := segments[:len(segments)-1], "/"+segments[len(segments)-1]
	ofConsumer := slices.Equal(service.Parameters, []string{ConsumerParameter})
	if ofConsumer && !strings.HasPrefix(after, clustersPrefix) {
		after = clustersPrefix + string(logicalcluster.Wildcard) + after
	}
	if len(parameters) < len(service.Parameters) || !strings.HasPrefix(after, clustersPrefix) {
		return nil, statusError(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf(
			"the URL must have the form %s%s/<%s>/clusters/<id or *>/...", servicesPrefix, name, strings.Join(service.Parameters, ">/<")))
	}
	parsed, err := f.parseAddress(after)
	if err != nil {
		return nil, err
	}
	if ofConsumer && logicalcluster.ID(parsed.path) == logicalcluster.Wildcard {
		if parsed.path, err = logicalcluster.ParsePath(parameters[0]); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	parsed.service = servicesPrefix + name + "/" + strings.Join(parameters, "/")
	if service.Open != nil {
		parsed.virtual, err = service.Open(parameters)
	}
	return parsed, err
}

func statusError(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

func (f *front) withAddress(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if err := inputlimit.CheckURL(req.URL); err != nil {
			fail(w, req, err)
			return
		}
		parsed, err := f.parseAddress(req.URL.Path)
		if err == nil && parsed.path != "" && parsed.rest == metricsPath {
			err = statusError(http.StatusNotImplemented, "NotImplemented", "metrics are those of the whole server: "+
				"ask for /metrics without /clusters/<path>, as with kubectl --context shard-base")
		}
		if err != nil {
			fail(w, req, err)
			return
		}
		next.ServeHTTP(w, req.WithContext(withState(req.Context(), parsed)))
	})
}

// withCluster waits for the store's cache to catch up, so that the request sees every write that
// finished before it came, and then resolves the path as far as this shard can.
func (h *handler) withCluster(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		parsed := addressOf(ctx)
		if parsed.path == "" && isHealthPath(parsed.rest) {
			next.ServeHTTP(w, req) // a probe must get its answer during an outage too
			return
		}
		err := h.DB.Sync(ctx)
		if err == nil {
			ctx, err = h.enterPath(ctx, parsed)
		}
		if err != nil {
			fail(w, req, err)
			return
		}
		next.ServeHTTP(w, setContext(ctx, req))
	})
}

// enterPath returns a context that addresses the workspace. That is logicalcluster.Unknown for one on another shard.
func (h *handler) enterPath(ctx context.Context, parsed *address) (context.Context, error) {
	if parsed.path == "" {
		return logicalcluster.With(ctx, ""), nil
	}
	step, err := h.Clusters.Follow(h.DB.Read(ctx), parsed.path)
	if !h.Placement.Owns(step.ID) {
		parsed.elsewhere = &step
		return logicalcluster.With(ctx, logicalcluster.Unknown), err
	}
	return logicalcluster.With(ctx, step.ID), err
}

var kubernetesURLs = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// infoResolver reads the Kubernetes part of a URL.
type infoResolver struct{}

func (infoResolver) NewRequestInfo(req *http.Request) (*request.RequestInfo, error) {
	url := *req.URL
	if parsed := addressOf(req.Context()); parsed != nil {
		url.Path = parsed.rest
	}
	info, err := kubernetesURLs.NewRequestInfo(&http.Request{Method: req.Method, URL: &url})
	if err != nil {
		// Such a URL, as in /api/v1/watch, names no resource. It is authorized, and then not found.
		return &request.RequestInfo{Path: url.Path, Verb: strings.ToLower(req.Method)}, nil //nolint:nilerr // See above.
	}
	return info, nil
}
