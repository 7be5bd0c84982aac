package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/apiserver/directwrite"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// minWatchTimeout is the least time after which the server ends a watch that names no timeout.
const minWatchTimeout = 30 * time.Minute

const deepReviewHeader = "X-Kcp-Internal-Deep-Subjectaccessreview"

// resourceRequest is a request for a resource, as far as its URL tells.
type resourceRequest struct {
	*request.RequestInfo
	cluster  logicalcluster.ID
	resource schema.GroupResource
	// identity is what followed the plural, as in "widgets:<identity>".
	identity string
	// admission is the chain for this request's writes.
	admission admission.Interface
}

func (h *handler) serveResource(w http.ResponseWriter, req *http.Request, info *request.RequestInfo) error {
	ctx := req.Context()
	plural, identity, hasIdentity := strings.Cut(info.Resource, ":")
	rr := &resourceRequest{
		RequestInfo: info, cluster: logicalcluster.From(ctx), identity: identity,
		resource: schema.GroupResource{Group: info.APIGroup, Resource: plural},
	}
	switch {
	case rr.cluster == "":
		return apierrors.NewBadRequest("the URL names no workspace: it must start with /clusters/<path>")
	case len(info.Parts) > 3 || (info.APIPrefix == "apis" && info.APIGroup == ""):
		return errNoRoute
	case hasIdentity && identity == "":
		return apierrors.NewBadRequest(fmt.Sprintf("%q lacks the identity hash after its colon", info.Resource))
	case rr.cluster == logicalcluster.Wildcard && info.Verb != "list" && info.Verb != "watch":
		refusal := apierrors.NewMethodNotSupported(rr.resource, info.Verb)
		refusal.ErrStatus.Message += " in the `*` logical cluster"
		return refusal
	}

	entry, endpoint, err := h.findEndpoint(h.DB.Read(ctx), rr)
	target := &object.Target{Cluster: rr.cluster, Subresource: info.Subresource, ForDisplay: info.Verb == "list" && asksForTable(req)}
	target.Since = h.Placement.Relocation(rr.cluster).Since
	target.DeepReview = req.Header.Get(deepReviewHeader) == "true"
	switch {
	case err != nil:
		return err
	case entry != nil:
		target.Resource = entry.Resource
		if message := entry.Version(info.APIVersion).Warning; message != "" {
			warning.AddWarning(ctx, "", message)
		}
	case rr.wantsAllMetadata(req):
		target.Resource, target.AnyOrigin = object.Local(rr.resource.Group, plural), true
		if endpoint, err = h.Compiler.MetadataEndpoint(rr.resource.WithVersion(info.APIVersion)); err != nil {
			return err
		}
	default:
		return errNoRoute
	}
	route := admissionchain.Route{Target: target, Entry: entry}
	if granted := scopeOf(ctx); granted != nil {
		target.Filter, route.Virtual = granted.Filter, &granted.WriteConstraints
	}
	if entry != nil && entry.Mirror != nil && rr.cluster != logicalcluster.Wildcard {
		mirror, err := entry.Mirror(h.DB.Read(ctx))
		if err != nil {
			return err
		}
		target.Reflect(mirror)
	}
	if req.Method != http.MethodGet {
		rr.admission = h.Admission.For(route)
	}
	scope := new(*endpoint.Scope)
	scope.Authorizer = h.CreateOnUpdate
	target.Answer = shortcut(req, rr, scope)
	if rr.cluster == logicalcluster.Wildcard {
		scope = h.withWorkspaceColumn(scope)
	}
	serve := h.verbHandler(rr, entry, endpoint, scope)
	switch {
	case serve == nil && entry != nil && entry.Owner != directory.Owner{} && rr.Subresource != "":
		return apierrors.NewMethodNotSupported(rr.resource, info.Verb)
	case serve == nil:
		return errBadMethod
	case rr.asksForOutline(req, entry):
		serve = h.withOutline(serve)
	}
	measured := stateOf(ctx).measurement
	measured.subject.Store(new(h.subjectOf(rr, entry)))
	if info.Verb == "watch" {
		if err := h.superviseWatch(ctx, rr, entry, target); err != nil {
			return err
		}
		target.Stopping = h.Stopping
		ctx = request.WithServerShutdownSignal(ctx, h.cutOff)
		defer measured.watching()()
	}
	serve(w, setContext(object.WithTarget(ctx, target), req))
	return nil
}

// asksForTable reports whether that is the client's first choice, as it is kubectl's.
func asksForTable(req *http.Request) bool {
	first, _, _ := strings.Cut(req.Header.Get("Accept"), ",")
	return strings.Contains(first, "as=Table")
}

// wantsAllMetadata reports a wildcard request that no schema is needed for.
func (rr *resourceRequest) wantsAllMetadata(req *http.Request) bool {
	return rr.cluster == logicalcluster.Wildcard && rr.identity == "" && rr.Subresource == "" && scopeOf(req.Context()) == nil &&
		strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata")
}

// findEntry returns nil if the request's workspace, or virtual workspace, has no such resource.
func (h *handler) findEntry(r *kv.Reader, rr *resourceRequest) (entry *catalog.Entry, err error) {
	switch granted := scopeOf(r.Context()); {
	case granted != nil && granted.APIs != nil:
		entry, err = granted.APIs.Lookup(r, rr.resource)
		if entry != nil && entry.Mirror != nil && rr.cluster != logicalcluster.Wildcard {
			// A virtual workspace may know a resource by its identity alone. Only a binding lets a workspace see a provider's objects.
			known := entry
			if entry, err = h.Catalog.Lookup(r, rr.cluster, rr.resource); entry == nil || entry.Mirror == nil ||
				entry.Identity != known.Identity {
				return nil, err
			}
		}
	case rr.cluster == logicalcluster.Wildcard && rr.identity != "":
		entry, err = h.ByIdentity(r, rr.resource, rr.identity)
	default:
		entry, err = h.Catalog.Lookup(r, rr.cluster, rr.resource)
	}
	if entry == nil || entry.Version(rr.APIVersion) == nil || (rr.identity != "" && rr.identity != entry.Identity) {
		return nil, err
	}
	return entry, err
}

func (h *handler) findEndpoint(r *kv.Reader, rr *resourceRequest) (*catalog.Entry, *descriptor.Endpoint, error) {
	for {
		entry, err := h.findEntry(r, rr)
		if err != nil || entry == nil {
			return nil, nil, err
		}
		if !rr.fitsScope(entry) {
			return nil, nil, errNoRoute
		}
		implementation, err := entry.Load(r)
		if errors.Is(err, customresource.ErrOutdated) {
			if err = h.catchUp(r.Context()); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, nil, err
		}
		endpoint, err := implementation.Endpoint(rr.APIVersion, rr.Subresource)
		switch {
		case err != nil || endpoint != nil:
			return entry, endpoint, err
		case entry.Owner != directory.Owner{}:
			// Kubernetes words this differently for custom resources.
			return nil, nil, apierrors.NewNotFound(rr.resource, rr.Name)
		}
		return nil, nil, errNoRoute
	}
}

// catchUp waits until the cache knows of a schema that has just been replaced.
func (h *handler) catchUp(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return h.DB.Sync(ctx)
}

func (rr *resourceRequest) fitsScope(entry *catalog.Entry) bool {
	if entry.Namespaced {
		return rr.Namespace != "" || len(rr.Parts) == 1
	}
	// In the URL of a Namespace, its name stands where a namespace would.
	return rr.Namespace == "" ||
		(rr.resource == schema.GroupResource{Resource: "namespaces"} && len(rr.Parts) > 1 && rr.Namespace == rr.Name &&
			!strings.Contains(rr.Path, "/namespaces/"+rr.Namespace+"/namespaces/"))
}

// verbHandler returns nil if the URL does not have the request's verb. The scope is the request's own.
func (h *handler) verbHandler(
	rr *resourceRequest, entry *catalog.Entry, endpoint *descriptor.Endpoint, scope *handlers.RequestScope,
) http.HandlerFunc {
	storage := endpoint.Storage
	if rr.Verb == "list" || rr.Verb == "watch" {
		lister, lists := storage.(rest.Lister)
		watcher, _ := storage.(rest.Watcher)
		if !lists || rr.Subresource != "" {
			return nil
		}
		if rr.Verb == "list" {
			return streamList(lister, watcher, scope)
		}
		scope.Serializer = withoutAllocator(scope.Serializer)
		return handlers.ListResource(lister, watcher, scope, true, minWatchTimeout)
	}
	if (rr.Subresource == "" && !slices.Contains(entry.Version(rr.APIVersion).Verbs, rr.Verb)) || (entry.Namespaced && rr.Namespace == "") {
		return nil
	}

	named := len(rr.Parts) > 1
	if s, ok := storage.(rest.Getter); ok && rr.Verb == "get" {
		return getHandler(s, scope)
	}
	if s, ok := storage.(rest.Creater); ok && rr.Verb == "create" && named == (rr.Subresource != "") {
		return rr.direct(endpoint, scope).Create(s)
	}
	if s, ok := storage.(rest.NamedCreater); ok && rr.Verb == "create" && named {
		return handlers.CreateNamedResource(s, scope, rr.admission)
	}
	if s, ok := storage.(rest.Updater); ok && rr.Verb == "update" && named {
		return handlers.UpdateResource(s, scope, rr.admission)
	}
	if s, ok := storage.(rest.Patcher); ok && rr.Verb == "patch" && named {
		return rr.patchHandler(s, endpoint, scope)
	}
	if s, ok := storage.(rest.GracefulDeleter); ok && rr.Verb == "delete" {
		namespace := ""
		if entry.Namespaced {
			namespace = rr.Namespace
		}
		return h.withDamagedDeletion(entry.Resource.Ref(rr.cluster, namespace, rr.Name),
			handlers.DeleteResource(s, true, scope, rr.admission))
	}
	if s, ok := storage.(rest.CollectionDeleter); ok && rr.Verb == "deletecollection" {
		return rr.deleteInParts(s, scope)
	}
	return nil
}

func (rr *resourceRequest) patchHandler(
	storage rest.Patcher, endpoint *descriptor.Endpoint, scope *handlers.RequestScope,
) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if hasBodyOf(req, types.ApplyYAMLPatchType) {
			rr.direct(endpoint, scope).Apply(storage)(w, req)
			return
		}
		accepted := endpoint.PatchTypes
		if endpoint.Strategic != nil {
			accepted = append(slices.Clip(accepted), string(types.StrategicMergePatchType))
			if hasBodyOf(req, types.StrategicMergePatchType) {
				storage, scope = endpoint.Strategic(req, scope)
			}
		}
		handlers.PatchResource(storage, scope, rr.admission, accepted)(w, req)
	}
}

func (rr *resourceRequest) direct(endpoint *descriptor.Endpoint, scope *handlers.RequestScope) directwrite.Handler {
	return directwrite.Handler{Scope: scope, Admission: rr.admission, Owners: endpoint.Owners}
}

func hasBodyOf(req *http.Request, patchType types.PatchType) bool {
	mediaType, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	return mediaType == string(patchType)
}
