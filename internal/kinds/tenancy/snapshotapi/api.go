package snapshotapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	jsonv2 "github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Admission  *admissionchain.Chain
	Workspaces *object.TypedStore[tenancy.Workspace]
	Types      *workspacetype.Types
	Exports    *apiexport.Kinds
	Collector  *gc.Collector
	Transfers  *transfer.Transfers
	// Authorizer decides as for a request to the context's workspace.
	Authorizer authorizer.Authorizer
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

// API is safe for concurrent use.
type API struct {
	deps Deps

	restoring jobs.Kind
}

// New registers the job, and answers other shards.
func New(deps Deps) *API {
	a := &API{deps: deps}
	a.restoring = deps.Jobs.Register("restore", a.awaitRestore).ForTransfer()
	abandonMethod.Serve(deps.Peers, a.answerAbandon)
	return a
}

// Actions are open to a workspace's admin. Each object then takes the rights that reading or writing it by hand would.
func (a *API) Actions() []apiserver.Action {
	create := func(url.Values) []authorizer.AttributesRecord {
		return []authorizer.AttributesRecord{workspace.Right("create", "")}
	}
	return []apiserver.Action{
		{Method: http.MethodGet, Path: snapshotv1alpha1.Path, Serve: a.take},
		{Method: http.MethodPost, Path: snapshotv1alpha1.CheckPath, Rights: create, Serve: apiserver.JSON(a.check)},
		{Method: http.MethodPost, Path: snapshotv1alpha1.RestorePath, WhileHidden: true, Serve: apiserver.JSON(a.restore)},
	}
}

// require returns the 403 that a request would get.
func (a *API) require(call apiserver.Call, entry *catalog.Entry, right authorizer.AttributesRecord) error {
	right.User, right.ResourceRequest, right.APIGroup, right.Resource = call.User, true, entry.Group, entry.Names.Plural
	decision, _, err := a.deps.Authorizer.Authorize(call.Context(), right)
	if err == nil && decision != authorizer.DecisionAllow {
		return apiserver.Refuse(right, userinfo.AccessDenied)
	}
	return err
}

func endpointOf(r *kv.Reader, entry *catalog.Entry, version, subresource string) (*descriptor.Endpoint, error) {
	implementation, err := entry.Load(r)
	if errors.Is(err, customresource.ErrOutdated) {
		return nil, errChanged(entry.GroupResource())
	} else if err != nil {
		return nil, err
	}
	return implementation.Endpoint(version, subresource)
}

func errChanged(resource schema.GroupResource) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("the definition of %s has just changed: try again", resource), 1)
}

func storageOf(endpoint *descriptor.Endpoint) *object.Storage {
	return endpoint.Store.Storage.Storage.(*object.Storage)
}

func decodeBody[T any](call apiserver.Call) (body T, _ error) {
	if err := jsonv2.Unmarshal(call.Body, &body); err != nil {
		return body, apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
	}
	return body, nil
}
