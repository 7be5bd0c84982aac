// Package reports answers the URLs below /reports. Each asks the shards for their parts, and stores nothing of a workspace.
//
// Start with Install in reports.go.
package reports

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/apiserver/traffic"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Deps are what the package is given.
type Deps struct {
	DB        *kv.DB
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement placement.Placement
	Clusters  *directory.Directory
	Shards    *scheduling.Shards
	Exports   *apiexport.Kinds
	Limits    *limits.Enforcer
	Traffic   *traffic.Meter
	// Granted asks the roles of one of this shard's workspaces.
	Granted  func(context.Context, logicalcluster.ID, authorizer.AttributesRecord) (bool, error)
	Expiries func() []pki.Expiry
	// Backups is nil if none are scheduled.
	Backups *backup.Schedule
	// EtcdDirectory is empty if etcd is external.
	EtcdDirectory string
}

// Reporter makes the reports.
type Reporter struct {
	deps    Deps
	started time.Time
	leading atomic.Bool
	proxies proxies
	census  census
}

// Install has this shard answer the other members.
func Install(deps Deps) *Reporter {
	r := &Reporter{deps: deps, started: time.Now().UTC()}
	serve(r, statusMethod, r.ownStatus)
	serve(r, topMethod, r.ownTop)
	serve(r, pathsMethod, r.ownPaths)
	serve(r, consumersMethod, r.ownConsumers)
	serve(r, catalogMethod, r.ownCatalog)
	announceMethod.Serve(deps.Peers, r.hearProxy)
	return r
}

// Endpoints returns the reports, by their paths in a workspace.
func (r *Reporter) Endpoints() map[string]apiserver.Endpoint {
	const at = report.Path + "/"
	return map[string]apiserver.Endpoint{
		at + report.StatusName:    endpoint(r, logicalcluster.Root, r.status),
		at + report.TopName:       endpoint(r, logicalcluster.Root, r.top),
		at + report.UsageName:     endpoint(r, "", r.usage),
		at + report.ConsumersName: endpoint(r, "", r.consumers),
		at + report.CatalogName:   endpoint(r, "", r.catalog),
	}
}

// endpoint serves a report in one workspace, or in all if onlyIn is empty.
func endpoint[T any](r *Reporter, onlyIn logicalcluster.ID, answer func(context.Context, url.Values) (*T, error)) apiserver.Endpoint {
	return apiserver.JSONEndpoint(func(req *http.Request) (*T, error) {
		ctx := req.Context()
		// Members of system:masters get this far without a workspace.
		info, err := r.deps.Clusters.Get(r.deps.DB.Read(ctx), logicalcluster.From(ctx))
		if err != nil {
			return nil, err
		} else if info == nil || (onlyIn != "" && info.ID != onlyIn) {
			return nil, apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
		}
		return answer(ctx, req.URL.Query())
	})
}

func (r *Reporter) usage(ctx context.Context, _ url.Values) (*report.Usage, error) {
	id := logicalcluster.From(ctx)
	info, err := r.deps.Clusters.Get(r.deps.DB.Read(ctx), id)
	if info == nil {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(directory.Resource.GroupResource(), string(id)))
	}
	return r.deps.Limits.Usage(ctx, info)
}

// shows leaves out the copy of a workspace that is arriving, leaving or being restored.
func (r *Reporter) shows(id logicalcluster.ID) bool {
	hidden, _ := r.deps.DB.IsHidden(string(id))
	return !hidden && r.deps.Placement.Owns(id)
}

// limitIn reads the parameter limit.
func limitIn(query url.Values, standard int) (int, error) {
	const most = 500
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(standard)))
	if err != nil || limit < 1 || limit > most {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("the limit must be a number from 1 to %d", most))
	}
	return limit, nil
}
