package apiexport

import (
	"context"
	"errors"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Registry   *kinds.Registry
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Copies     *replication.Replicator
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Migrations *migration.Migrator
	// RootIdentities are those of the root's own exports, by name.
	RootIdentities map[string]string
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// CheckBytes holds the published copies of schemas to their tenant's limits.
	CheckBytes func(ctx context.Context, in logicalcluster.ID, bytes int) error
	FindCached FindCached
	// OnExportChange sees each consumer of an export that has changed, whether or not its binding does.
	OnExportChange func(tx *kv.Tx, consumer logicalcluster.ID) error
}

// Kinds serves the four kinds, and runs their jobs.
type Kinds struct {
	Schemas     *object.TypedStore[apisv1alpha1.APIResourceSchema]
	Conversions *object.TypedStore[apisv1alpha1.APIConversion]
	*Source

	deps Deps
	core *core.Kinds

	publishing, notifying, rebinding, unbinding, retiring, labelling, announcing, awaitingRoom, importing jobs.Kind

	migrating, reporting jobs.Kind
}

// Install serves the kinds.
func Install(deps Deps, source *Source, coreKinds *core.Kinds) (*Kinds, error) {
	group := apis.SchemeGroupVersion.Group
	s := &Kinds{
		Schemas: object.NewTypedStore[apisv1alpha1.APIResourceSchema](deps.Objects, object.BuiltIn(group, "apiresourceschemas"),
			object.JSONCodec{Kind: apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema")}),
		Conversions: object.NewTypedStore[apisv1alpha1.APIConversion](deps.Objects, object.BuiltIn(group, "apiconversions"),
			object.JSONCodec{Kind: apisv1alpha1.SchemeGroupVersion.WithKind("APIConversion")}),
		Source: source, deps: deps, core: coreKinds,
	}
	source.copies = deps.Copies
	s.installSchemas()
	s.installConversions()
	s.installExports()
	s.installPublishing()
	s.installBindings()
	s.installProviderLabels()
	s.installImports()
	s.installMigration()
	s.installProgress()
	return s, errors.Join(
		deps.Registry.ServeGenerated(s.Schemas.Resource, catalog.Support),
		deps.Registry.ServeGenerated(s.Conversions.Resource, catalog.Support),
		deps.Registry.ServeVersions(s.Exports.Resource, catalog.Support, versions.Export),
		deps.Registry.ServeVersions(s.Bindings.Resource, catalog.Containers, versions.Binding),
	)
}
