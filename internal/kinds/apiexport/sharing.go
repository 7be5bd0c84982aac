// Package apiexport serves APIResourceSchema, APIConversion, APIExport and APIBinding.
//
// An export publishes one record, which holds its schemas. Bindings point at
// the record, not at the export, so a new schema reaches all consumers with one
// write, and they keep their API and their data if the export is deleted.
package apiexport

import (
	"errors"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Sharing holds the tables of the kinds.
type Sharing struct {
	Schemas     *object.TypedStore[apisv1alpha1.APIResourceSchema]
	Conversions *object.TypedStore[apisv1alpha1.APIConversion]
	Exports     *object.TypedStore[apis.APIExport]
	Bindings    *object.TypedStore[apis.APIBinding]

	// OnExportChange sees each consumer of an export that has changed, whether or not its binding does. It is set during assembly.
	OnExportChange func(tx *kv.Tx, consumer logicalcluster.ID) error

	env  *kinds.Env
	core *core.Kinds

	exports    *kv.KeyProjection[*apis.APIExport]
	allExports *kv.PrefixProjection[[]*apis.APIExport]
	records    *kv.KeyProjection[*published]
	identities *kv.PrefixProjection[[]*published]
	pins       *kv.KeyProjection[*bindingState]
	occupied   *kv.PrefixProjection[bool]

	publishing, notifying, rebinding, unbinding, retiring, labelling, announcing, awaitingRoom, importing jobs.Kind

	migrating, reporting jobs.Kind
}

// Install serves the kinds, and makes bindings a source of the catalog.
func Install(env *kinds.Env, coreKinds *core.Kinds) (*Sharing, error) {
	group := apis.SchemeGroupVersion.Group
	s := &Sharing{
		Schemas: object.NewTypedStore[apisv1alpha1.APIResourceSchema](env.Objects, object.BuiltIn(group, "apiresourceschemas"),
			object.JSONCodec{Kind: apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema")}),
		Conversions: object.NewTypedStore[apisv1alpha1.APIConversion](env.Objects, object.BuiltIn(group, "apiconversions"),
			object.JSONCodec{Kind: apisv1alpha1.SchemeGroupVersion.WithKind("APIConversion")}),
		Exports: object.NewTypedStore[apis.APIExport](env.Objects, object.BuiltIn(group, "apiexports"),
			object.JSONCodec{Kind: apis.SchemeGroupVersion.WithKind("APIExport")}),
		Bindings: object.NewTypedStore[apis.APIBinding](env.Objects, object.BuiltIn(group, "apibindings"),
			object.JSONCodec{Kind: apis.SchemeGroupVersion.WithKind("APIBinding")}),
		env: env, core: coreKinds,
	}
	s.installSchemas()
	s.installConversions()
	s.installExports()
	s.installRecords()
	s.installBindings()
	s.installClaimChecks()
	s.installMarks()
	s.installCopies()
	s.installMigration()
	s.installProgress()
	return s, errors.Join(
		env.ServeGenerated(s.Schemas.Resource, catalog.Support),
		env.ServeGenerated(s.Conversions.Resource, catalog.Support),
		env.ServeVersions(s.Exports.Resource, catalog.Support, versions.Export),
		env.ServeVersions(s.Bindings.Resource, catalog.Containers, versions.Binding),
	)
}
