package kinds

import (
	"embed"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Registry collects the resources that every workspace has, and each kind's hooks, while the server is assembled.
type Registry struct {
	// Go serves the kinds that are written in Go.
	Go *builtin.Registry

	builtIns  *catalog.BuiltIns
	compiler  *customresource.Compiler
	storage   []object.KindHooks
	admission []admissionchain.KindHooks
}

// NewRegistry returns a registry that adds to builtIns.
func NewRegistry(builtIns *catalog.BuiltIns, goKinds *builtin.Registry, compiler *customresource.Compiler) *Registry {
	return &Registry{Go: goKinds, builtIns: builtIns, compiler: compiler}
}

// SetStorageHooks says what a kind does inside the transaction of each of its writes, whoever makes them.
func SetStorageHooks[T any](reg *Registry, store *object.TypedStore[T], hooks object.Hooks[T]) {
	reg.storage = append(reg.storage, store.WithHooks(hooks))
}

// SetAdmissionHooks says what a kind asks of clients' writes.
func SetAdmissionHooks[T any](reg *Registry, store *object.TypedStore[T], hooks admissionchain.Hooks[T]) {
	reg.admission = append(reg.admission, admissionchain.HooksOf(store, hooks))
}

// StorageHooks returns those of all kinds, for the write pipeline.
func (reg *Registry) StorageHooks() []object.KindHooks { return reg.storage }

// AdmissionHooks returns those of all kinds, for the admission chain.
func (reg *Registry) AdmissionHooks() []admissionchain.KindHooks { return reg.admission }

// Serve gives every workspace a stored kind that is written in Go.
func Serve[T any](reg *Registry, stage catalog.Stage, kind builtin.Kind[T]) error {
	served, err := builtin.Serve(reg.Go, kind)
	if err == nil {
		reg.AddServed(served, kind.Store.Resource, stage)
	}
	return err
}

// AddServed gives every workspace a resource. One that stores nothing has the zero Resource, and catalog.Never.
func (reg *Registry) AddServed(served *builtin.Served, resource object.Resource, stage catalog.Stage) {
	reg.builtIns.AddBuiltIn(&catalog.Entry{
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
func (reg *Registry) ServeGenerated(resource object.Resource, stage catalog.Stage) error {
	return reg.ServeVersions(resource, stage, nil)
}

// ServeVersions is ServeGenerated for a kind whose versions differ.
func (reg *Registry) ServeVersions(resource object.Resource, stage catalog.Stage, mapping customresource.Mapping) error {
	definition, err := Definition(resource.GroupResource())
	if err != nil {
		return err
	}
	source, err := definition.Source()
	if err != nil {
		return err
	}
	hash := source.Hash()
	reg.compiler.SetMapping(hash, mapping)
	reg.builtIns.AddBuiltIn(&catalog.Entry{
		Description: definition.Describe(hash), Resource: resource, Stage: stage,
		Load: func(r *kv.Reader) (descriptor.Implementation, error) {
			return reg.compiler.Get(r, hash, func(*kv.Reader) (customresource.Source, error) { return source, nil })
		},
	})
	return nil
}
