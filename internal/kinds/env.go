// Package kinds holds what the package of each kind is handed, and the ways in
// which it can serve its kind.
package kinds

import (
	"context"
	"embed"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Env is the machinery that all kinds share.
type Env struct {
	Objects   *object.Store
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement placement.Placement
	Copies    *replication.Replicator
	Clusters  *directory.Directory
	Catalog   *catalog.Catalog
	Admission *admissionchain.Chain
	Native    *builtin.Registry
	Compiler  *customresource.Compiler
	// Migrations moves custom objects to their storage version.
	Migrations *migration.Migrator

	// Authorizer runs the whole chain of authorization for the workspace in its context.
	Authorizer authorizer.Authorizer
	// Granted reports whether the roles of a workspace allow something, whether
	// or not the user may enter it. Verbs such as bind and use are checked so.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// WithinMaximalPolicy reports whether a request in a workspace passes the maximal permission policy of its resource, if that has one.
	WithinMaximalPolicy func(r *kv.Reader, in logicalcluster.ID, request authorizer.Attributes) (bool, error)
}

// Serve gives every workspace a stored kind that is written in Go.
func Serve[T any](env *Env, stage catalog.Stage, kind builtin.Kind[T]) error {
	served, err := builtin.Serve(env.Native, kind)
	if err == nil {
		env.AddServed(served, kind.Store.Resource, stage)
	}
	return err
}

// AddServed gives every workspace a resource. One that stores nothing has the zero Resource, and catalog.Never.
func (env *Env) AddServed(served *builtin.Served, resource object.Resource, stage catalog.Stage) {
	env.Catalog.AddBuiltIn(&catalog.Entry{
		Description: served.Description, Resource: resource, Stage: stage,
		Load: func(*kv.Reader) (descriptor.Implementation, error) { return served, nil },
	})
}

//go:embed schemas/*.yaml
var schemas embed.FS

// Definition returns the generated schema of one of the kcp.io kinds.
func Definition(resource schema.GroupResource) (*customresource.Definition, error) {
	text, err := schemas.ReadFile(fmt.Sprintf("schemas/%s_%s.yaml", resource.Group, resource.Resource))
	if err != nil {
		return nil, err
	}
	var crd crdtypes.CustomResourceDefinition
	if err := yaml.Unmarshal(text, &crd); err != nil {
		return nil, fmt.Errorf("the schema of %s: %w", resource, err)
	}
	return &customresource.Definition{Spec: crd.Spec}, nil
}

// ServeGenerated gives every workspace one of the kcp.io kinds, which behave as custom resources do.
func (env *Env) ServeGenerated(resource object.Resource, stage catalog.Stage) error {
	return env.ServeVersions(resource, stage, nil)
}

// ServeVersions is ServeGenerated for a kind whose versions differ.
func (env *Env) ServeVersions(resource object.Resource, stage catalog.Stage, mapping customresource.Mapping) error {
	definition, err := Definition(resource.GroupResource())
	if err != nil {
		return err
	}
	source, err := definition.Source()
	if err != nil {
		return err
	}
	hash := source.Hash()
	env.Compiler.SetMapping(hash, mapping)
	env.Catalog.AddBuiltIn(&catalog.Entry{
		Description: definition.Describe(hash), Resource: resource, Stage: stage,
		Load: func(r *kv.Reader) (descriptor.Implementation, error) {
			return env.Compiler.Get(r, hash, func(*kv.Reader) (customresource.Source, error) { return source, nil })
		},
	})
	return nil
}
