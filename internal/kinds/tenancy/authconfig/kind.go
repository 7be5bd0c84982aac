// Package authconfig serves WorkspaceAuthenticationConfigurations, and authenticates tokens by those of a workspace's type.
//
// Start with Authenticate in authenticate.go. kind.go has the kind, and keeps its copies on the shards that need them.
package authconfig

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/policy/authn/workspaceissuer"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Resource is built in, and not bound as in kcp, so that the workspaces which have none store nothing for it.
var Resource = object.BuiltIn(tenancy.SchemeGroupVersion.Group, "workspaceauthenticationconfigurations")

// SetKind is that of the replication set of one configuration.
const SetKind = "authentication"

type configuration = tenancy.WorkspaceAuthenticationConfiguration

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	Jobs     *jobs.Queue
	Copies   *replication.Replicator
	Clusters *directory.Directory
	Types    *workspacetype.Types
	// Clients apply the egress rule.
	Clients *egress.Clients
	// OwnIssuers are those of service account tokens.
	OwnIssuers []string
}

// Configurations are those of all workspaces, on any shard.
type Configurations struct {
	deps    Deps
	store   *object.TypedStore[configuration]
	entries *kv.KeyProjection[[]entry]
	copying jobs.Kind

	// verifiers are by the hash of their entries, so a change holds at once, and workspaces share them.
	verifiers kv.Memo[*workspaceissuer.Verifier]
	turns     turns
}

// Install serves the kind.
func Install(deps Deps) (*Configurations, error) {
	codec := object.JSONCodec{Kind: tenancy.SchemeGroupVersion.WithKind("WorkspaceAuthenticationConfiguration")}
	c := &Configurations{deps: deps, store: object.NewTypedStore[configuration](deps.Objects, Resource, codec), turns: newTurns()}
	c.entries = object.Projection(c.store, entriesOf)
	c.copying = deps.Jobs.Register("copy-authentication", c.copy)
	kinds.SetAdmissionHooks(deps.Registry, c.store, admissionchain.Hooks[configuration]{Validate: c.admit})
	// Its users may have to remove finalizers while the workspace of their type is being deleted.
	return c, deps.Registry.ServeGenerated(Resource, catalog.Support)
}

func (c *Configurations) admit(r *admissionchain.Request[configuration]) error {
	if r.New == nil || (r.Old != nil && equality.Semantic.DeepEqual(r.Old.Spec, r.New.Spec)) {
		return nil
	}
	errs, err := workspaceissuer.Validate(r.New.Spec.JWT, c.deps.OwnIssuers)
	if len(errs) > 0 {
		return workspace.Invalid(r, errs...)
	}
	for i, one := range r.New.Spec.JWT {
		warnOfNoPrefix(r.Context(), i, "username", one.ClaimMappings.Username)
		warnOfNoPrefix(r.Context(), i, "groups", one.ClaimMappings.Groups)
	}
	return err
}

func warnOfNoPrefix(ctx context.Context, i int, name string, mapping tenancy.PrefixedClaimOrExpression) {
	if mapping.Claim != "" && ptr.Deref(mapping.Prefix, "") == "" {
		warning.AddWarning(ctx, "", fmt.Sprintf("spec.jwt[%d].claimMappings.%s has no prefix, "+
			"so a role for one of its names also goes to whoever has that name in the installation", i, name))
	}
}

// ObserveRemoteType has the configurations copied with the copy of their type, so that they serve while the type's shard is down.
func (c *Configurations) ObserveRemoteType(tx *kv.Tx, change object.Change) error {
	copied, err := c.deps.Types.Store.Open(change.New)
	if copied != nil && len(copied.Spec.AuthenticationConfigurations) > 0 {
		c.copying.AddAndRun(tx, string(change.Cluster), change.Name)
	}
	return err
}

func (c *Configurations) copy(job *jobs.Job) error {
	_, err := c.keep(job.Reader, workspacetype.ID{Cluster: logicalcluster.ID(job.Args[0]), Name: job.Args[1]})
	return job.RetryIfShardDown(err)
}

// keep returns the names of a type's configurations, and makes sure of a copy of each. It returns the names also if that fails.
func (c *Configurations) keep(r *kv.Reader, id workspacetype.ID) (names []string, _ error) {
	found, err := c.deps.Types.Object(r, id)
	if err != nil || found == nil {
		return nil, err
	}
	for _, reference := range found.Spec.AuthenticationConfigurations {
		names = append(names, reference.Name)
		err = cmp.Or(err, c.deps.Copies.Keep(r, replication.Set{Kind: SetKind, Cluster: id.Cluster, Name: reference.Name}))
	}
	return names, err
}
