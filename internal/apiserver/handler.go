package apiserver

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/coppice-dev/coppice/internal/apiserver/openapi"
	"github.com/coppice-dev/coppice/internal/apiserver/traffic"
	"github.com/coppice-dev/coppice/internal/base/fairqueue"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/version"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Config is what the handler is assembled from.
type Config struct {
	DB        *kv.DB
	Jobs      *jobs.Queue
	Clusters  *directory.Directory
	Catalog   *catalog.Catalog
	Mounts    Mounts
	Compiler  *customresource.Compiler
	Admission *admissionchain.Chain
	// CreateOnUpdate decides whether an update or an apply may create its object.
	CreateOnUpdate authorizer.UnconditionalAuthorizer
	// ByIdentity finds a bound resource for a request across workspaces.
	ByIdentity func(r *kv.Reader, resource schema.GroupResource, identity string) (*catalog.Entry, error)
	// Services open the virtual workspaces below /services/, by the name that follows.
	Services map[string]VirtualService
	// Peers are the other members, and Router leads to their workspaces.
	Peers     *rpc.Peers
	Placement placement.Placement
	Router    Router
	// Homes answers for the Workspace named "~". It may be nil.
	Homes Homes
	// Endpoints serve the paths that endpoints.go names.
	Endpoints map[string]Endpoint
	Actions   []Action

	Authenticator authenticator.Request
	// Reloads counts the changes to the files that the Authenticator follows.
	Reloads func() int64
	// Authorizer finds the workspace with logicalcluster.From. The reason that it returns goes to the audit event, never to the caller.
	Authorizer authorizer.UnconditionalAuthorizer
	// AllowsWhateverItHolds may tell, without reading anything of a workspace, that the Authorizer allows a request there.
	// The request must be known to pass its resource's maximal permission policy.
	AllowsWhateverItHolds func(context.Context, logicalcluster.ID, authorizer.Attributes) (bool, error)
	// AuthorizerCallsOut is set if its answer can change with no write to the store.
	AuthorizerCallsOut bool

	// FlowControl is nil if requests are not queued.
	FlowControl *fairqueue.Controller
	Limits      *limits.Enforcer
	Memory      *memory.Budget

	// AuditSink and AuditPolicy are nil if nothing is audited.
	AuditSink   audit.Sink
	AuditPolicy audit.PolicyRuleEvaluator

	// Keyring is the text of the key file, for backups. KeysHealthy fails while a KMS plugin does.
	Keyring     string
	KeysHealthy func(*http.Request) error

	// Expiries are those of the server's own certificates.
	Expiries func() []pki.Expiry
	// Draining is closed when the server is no longer ready, which may be some time before it stops.
	Draining <-chan struct{}

	// Console may be nil.
	Console Console
	// Traffic counts the requests, for the reports.
	Traffic *traffic.Meter
	// Collectors are the metrics of parts that the handler does not know.
	Collectors []prometheus.Collector
	// Profiling serves /debug/pprof/.
	Profiling bool
	// Stopping is closed when the server starts to shut down. Watches end then.
	Stopping <-chan struct{}
}

type handler struct {
	Config
	*front
	routes    []route
	discovery kv.Memo[*discoveryDocuments]
	documents *openapi.Documents
	cutOff    stopSignal
}

// New returns the server's only handler.
func New(config Config) http.Handler {
	h := &handler{Config: config, documents: openapi.New(version.Info.GitVersion), cutOff: cutOffAfter(config.Stopping)}
	h.front = &front{
		services: config.Services, peers: config.Peers, authenticator: config.Authenticator, reloads: config.Reloads,
		expiries: config.Expiries, draining: config.Draining,
	}
	metrics := newMetrics(config.DB, config.Compiler)
	metrics.traffic = config.Traffic
	inFlight := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "coppice_request_memory_bytes", Help: "Estimated size of what large requests hold.",
	},
		func() float64 { return float64(config.Memory.Held()) })
	metrics.registry.MustRegister(append(config.Jobs.Collectors(), config.Collectors...)...)
	metrics.registry.MustRegister(config.Limits.Collector(), inFlight, expiryCollector(config.Expiries), config.Peers.Failures)
	if config.FlowControl != nil {
		metrics.registry.MustRegister(config.FlowControl.Collectors()...)
	}
	metrics.registry.MustRegister(recheckMetrics(&h.rechecks)...)
	if config.AuditSink != nil {
		h.auditSink, h.auditPolicy = plainSink{config.AuditSink}, plainPolicy{config.AuditPolicy}
	}
	h.routes = h.newRoutes(metrics.handler())
	return h.filtered(http.HandlerFunc(h.route), metrics)
}

// codecs encode what is not an object of a resource: a Status, and discovery.
var codecs = func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	utilruntime.Must(apidiscoveryv2.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme)
}()

// fail answers with the Status that err stands for.
func fail(w http.ResponseWriter, req *http.Request, err error) {
	responsewriters.RespondWithError(w, req, object.APIError(err), codecs)
}
