package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/recheck"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// A mount is a Workspace that stands for another API server. A request for one passes the filters as a request in its parent,
// up to authorization, and is then sent on.

// Mounts know where the mounts of this shard's workspaces lead.
type Mounts interface {
	// Target fails with the Status to answer with if the mount cannot serve.
	Target(r *kv.Reader, parent logicalcluster.ID, name string) (*MountTarget, error)
}

// MountTarget is where a mount leads.
type MountTarget struct {
	// Workspace is set, and nothing else, if that is one of this installation. The caller goes there as themselves.
	Workspace logicalcluster.Path

	URL       *url.URL
	Transport http.RoundTripper
	// Identify adds the headers that tell the target who is asking.
	Identify func(header http.Header, caller user.Info)
	// Version changes with anything above.
	Version string
}

// mountAddress is the part of an address that names a mount.
type mountAddress struct {
	name string
	// verb is what the request takes on workspaces/proxy.
	verb string
}

const (
	hopsHeader = "X-Kcp-Mount-Hops"
	maxHops    = 4
)

// streams are the subresources whose requests may last as a watch does. Only the target of a mount serves any.
var streams = []string{"attach", "exec", "log", "portforward", "proxy"}

func isStream(info *request.RequestInfo) bool { return slices.Contains(streams, info.Subresource) }

// proxyVerb counts an upgraded connection as a create, though it starts with a GET: it can run a command.
func proxyVerb(req *http.Request) string {
	switch {
	case req.Method == http.MethodPost || req.Header.Get("Upgrade") != "":
		return "create"
	case req.Method == http.MethodPut:
		return "update"
	case req.Method == http.MethodHead:
		return "get"
	}
	return strings.ToLower(req.Method)
}

// withMountRouting looks for a mount where a path leads to no workspace, and takes the request to the shard of the mount's parent.
func (h *handler) withMountRouting(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		parsed := addressOf(ctx)
		if logicalcluster.From(ctx) != logicalcluster.Unknown || parsed.virtual != nil {
			next.ServeHTTP(w, req)
			return
		}
		parent, name, err := h.findMount(ctx, parsed.path)
		if err == nil && name != "" && !h.Placement.Owns(parent) && parsed.member == nil {
			forwarded := &stateOf(ctx).measurement.uncounted
			forwarded.Store(true)
			parent, err = h.Router.Route(w, req, logicalcluster.Path(parent), directory.Step{ID: parent},
				func(found logicalcluster.Path) string { return parsed.urlPath(found.Join(name)) })
			if forwarded.Store(err == nil && parent == ""); forwarded.Load() {
				return
			}
		}
		if err != nil {
			fail(w, req, err)
			return
		}
		if name != "" && h.Placement.Owns(parent) {
			parsed.mount = &mountAddress{name, proxyVerb(req)}
			req = setContext(logicalcluster.With(ctx, parent), req)
		}
		next.ServeHTTP(w, req)
	})
}

// findMount returns no name unless the path is that of a mount.
func (h *handler) findMount(ctx context.Context, path logicalcluster.Path) (parent logicalcluster.ID, name string, _ error) {
	above, has := path.Parent()
	if !has {
		return "", "", nil
	}
	name = string(path[len(above)+1:])
	info, err := h.Clusters.Find(h.DB.Read(ctx).WithConsistency(kv.Fresh), "", string(above))
	if info == nil || !slices.Contains(info.Mounts, name) {
		return "", "", err
	}
	return info.ID, name, nil
}

// admitMount asks the parent's roles. Its refusal is that of a workspace which does not exist.
func (h *handler) admitMount(ctx context.Context, attributes authorizer.Attributes) error {
	mount := addressOf(ctx).mount
	err := h.authorize(ctx, authorizer.AttributesRecord{
		User: attributes.GetUser(), Verb: mount.verb, ResourceRequest: true, Name: mount.name, Subresource: "proxy",
		APIGroup: workspacesResource.Group, APIVersion: tenancy.SchemeGroupVersion.Version, Resource: workspacesResource.Resource,
	})
	if apierrors.IsForbidden(err) {
		return Refuse(attributes, userinfo.AccessDenied)
	}
	return err
}

// withMounts follows authorization, and takes every request for a mount. One that leads to a workspace
// of this installation starts over there, from the filter that resolves a path.
func (h *handler) withMounts(next http.Handler) http.Handler {
	var again http.Handler
	serve := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if addressOf(req.Context()).mount == nil {
			next.ServeHTTP(w, req)
		} else if err := h.serveMount(w, req, again); err != nil {
			fail(w, req, err)
		}
	})
	again = chain(serve, h.withCluster, h.withRouting, h.withMountRouting, h.withPayers, h.withQueue, h.withAuthorization)
	return serve
}

// serveMount has written nothing if it returns an error.
func (h *handler) serveMount(w http.ResponseWriter, req *http.Request, again http.Handler) error {
	ctx := req.Context()
	state, ticket := stateOf(ctx), accounting.From(ctx).Ticket
	if err := ticket.Authorized(ctx); err != nil {
		failInQueue(w, req, err)
		return nil
	}
	hops, err := strconv.ParseUint(cmp.Or(req.Header.Get(hopsHeader), "0"), 10, 8)
	if err != nil || hops >= maxHops {
		return statusError(http.StatusLoopDetected, "LoopDetected",
			fmt.Sprintf("the request has passed %d mounts, which may form a loop", maxHops))
	}
	req.Header.Set(hopsHeader, strconv.FormatUint(hops+1, 10))
	target, err := h.Mounts.Target(h.DB.Read(ctx), logicalcluster.From(ctx), state.address.mount.name)
	if err != nil {
		return err
	}
	// Waiting for the target takes no seat. It counts as an open watch instead, which bounds a tenant's connections.
	ticket.Leave()
	if who, _ := request.UserFrom(ctx); target.Workspace == "" && !isExempt(ctx, who) {
		closed, err := h.Limits.OpenWatch(ctx, "", state.payers.request)
		if err != nil {
			return err
		}
		defer closed()
	}
	onward := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if target.Workspace == "" {
			h.proxyToMount(w, req, target)
			return
		}
		state.address = &address{path: target.Workspace, rest: state.address.rest}
		again.ServeHTTP(w, req)
	})
	if !lasts(ctx) {
		onward(w, req)
		return nil
	}
	key, check, err := h.mountCheck(ctx, target)
	if err == nil {
		h.serveWhile(key, check, onward, w, req)
	}
	return err
}

// mountCheck ends a lasting request when its caller loses the right to the mount, or that no longer leads to the same target.
func (h *handler) mountCheck(ctx context.Context, opened *MountTarget) (recheck.Key, recheck.Check, error) {
	attributes, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return recheck.Key{}, recheck.Check{}, err
	}
	asked := &rights{cluster: logicalcluster.From(ctx), address: addressOf(ctx), impersonation: stateOf(ctx).impersonation}
	mount := asked.address.mount
	asked.stillOpen = func(ctx context.Context) error {
		now, err := h.Mounts.Target(h.DB.Read(ctx), asked.cluster, mount.name)
		if apierrors.IsServiceUnavailable(err) || (err == nil && (now.Workspace != opened.Workspace || now.Version != opened.Version)) {
			return Refuse(attributes, "the mount has changed")
		}
		return cmp.Or(err, h.admitMount(ctx, attributes))
	}
	return keyOf("mount", asked.cluster, *mount, opened.Workspace, opened.Version, describeUser(attributes.GetUser()),
			asked.impersonator()),
		h.checkOf(asked), nil
}
