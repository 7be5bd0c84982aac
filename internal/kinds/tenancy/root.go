package tenancy

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Each step of setting up the root is a transaction that changes nothing if it
// has been done, so a start that was killed, or a concurrent one, does no harm.

var rootExports = []struct {
	name, group string
	resources   []string
}{
	{apiexport.TenancyExport, tenancy.SchemeGroupVersion.Group, []string{"workspaces", "workspacetypes"}},
	{apiexport.TopologyExport, topology.SchemeGroupVersion.Group, []string{"partitions", "partitionsets"}},
	{apiexport.ShardsExport, core.SchemeGroupVersion.Group, []string{"shards"}},
}

const (
	universalType = "universal"
	rootType      = "root"
	homeType      = "home"
)

func inRoot(name string) tenancy.WorkspaceTypeReference {
	return tenancy.WorkspaceTypeReference{Name: name, Path: string(logicalcluster.Root)}
}

func only(names ...string) *tenancy.WorkspaceTypeSelector {
	selector := &tenancy.WorkspaceTypeSelector{None: len(names) == 0}
	for _, name := range names {
		selector.Types = append(selector.Types, inRoot(name))
	}
	return selector
}

var (
	extendUniversal = tenancy.WorkspaceTypeExtension{With: []tenancy.WorkspaceTypeReference{inRoot(universalType)}}
	stockTypes      = map[string]tenancy.WorkspaceTypeSpec{
		universalType: {Initializer: true, DefaultAPIBindings: []tenancy.APIExportReference{
			{
				Path: string(logicalcluster.Root), Export: apiexport.TenancyExport,
			}, {Path: string(logicalcluster.Root), Export: apiexport.TopologyExport},
		}},
		rootType:       {Extend: extendUniversal, LimitAllowedParents: only(), DefaultChildWorkspaceType: new(inRoot("organization"))},
		"organization": {Extend: extendUniversal, LimitAllowedParents: only(rootType), LimitAllowedChildren: only(universalType)},
		"team":         {Extend: extendUniversal, LimitAllowedParents: only("organization", "team")},
		homeType:       {Extend: extendUniversal, LimitAllowedParents: only()},
	}
)

type step func(tx *kv.Tx) error

func (t *Tree) run(ctx context.Context, steps ...step) error {
	for _, step := range steps {
		if _, err := t.env.Objects.DB.Update(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// publishRootExports makes the root and its exports.
func (t *Tree) publishRootExports(ctx context.Context) error {
	root := &core.LogicalCluster{ObjectMeta: metav1.ObjectMeta{Name: core.LogicalClusterName, Annotations: map[string]string{
		typeAnnotation:    "root:root",
		lineageAnnotation: "root:universal,root:root",
		ownerAnnotation:   `{"username":"system:kcp-bootstrapper"}`,
		shardAnnotation:   joinfile.Root.Name,
	}}}
	if err := t.run(ctx, func(tx *kv.Tx) error { return t.clusters.Store.Ensure(tx, logicalcluster.Root, root) }); err != nil {
		return err
	}
	for _, wanted := range rootExports {
		if err := t.publishRootExport(ctx, wanted.name, wanted.group, wanted.resources); err != nil {
			return err
		}
		export, err := t.sharing.Exports.Get(t.env.Objects.DB.Read(ctx), logicalcluster.Root, "", wanted.name)
		if err != nil {
			return err
		}
		if hash := export.Status.IdentityHash; hash == "" || hash != t.options.RootIdentities[wanted.name] {
			return fmt.Errorf("the export %s lacks its identity: %v", wanted.name, export.Status.Conditions)
		}
	}
	return nil
}

// publishRootExport points the export at this release's schemas, and deletes those of the release before.
func (t *Tree) publishRootExport(ctx context.Context, name, group string, plurals []string) error {
	var steps []step
	var resources, replaced []apis.ResourceSchema
	for _, plural := range plurals {
		definition, err := kinds.Definition(schema.GroupResource{Group: group, Resource: plural})
		if err != nil {
			return err
		}
		apiSchema, err := apiexport.SchemaOf(definition)
		if err != nil {
			return err
		}
		steps = append(steps, func(tx *kv.Tx) error { return t.sharing.Schemas.Ensure(tx, logicalcluster.Root, apiSchema) })
		resources = append(resources, apis.ResourceSchema{
			Name: plural, Group: group, Schema: apiSchema.Name, Storage: apis.ResourceStorage{CRD: &apis.CRDStorage{}},
		})
	}
	err := t.run(ctx, append(steps, func(tx *kv.Tx) error {
		export, err := t.sharing.Exports.Get(&tx.Reader, logicalcluster.Root, "", name)
		if err != nil {
			return err
		}
		if export == nil {
			export = &apis.APIExport{ObjectMeta: metav1.ObjectMeta{Name: name}}
			object.Annotate(export, core.PathAnnotation, string(logicalcluster.Root))
		}
		if name == apiexport.TenancyExport {
			export.Spec.MaximalPermissionPolicy = &apis.MaximalPermissionPolicy{Local: &apis.LocalPolicy{}}
		}
		replaced, export.Spec.Resources = export.Spec.Resources, resources
		return t.sharing.Exports.Put(tx, logicalcluster.Root, export)
	})...)
	for _, old := range replaced {
		if err == nil && !slices.ContainsFunc(resources, func(r apis.ResourceSchema) bool { return r.Schema == old.Schema }) {
			err = t.run(ctx, func(tx *kv.Tx) error { return t.sharing.Schemas.Remove(tx, logicalcluster.Root, "", old.Schema) })
		}
	}
	return err
}

// BootstrapRoot creates what a fresh root has. It leaves alone the types that an admin has changed.
func (t *Tree) BootstrapRoot(ctx context.Context) error {
	if err := t.publishRootExports(ctx); err != nil {
		return fmt.Errorf("cannot publish the root exports: %w", err)
	}
	steps := []step{
		func(tx *kv.Tx) error {
			return t.clusters.Store.Refresh(tx, logicalcluster.Root, "", core.LogicalClusterName)
		},
		func(tx *kv.Tx) error {
			return t.core.Namespaces.Ensure(tx, logicalcluster.Root, corekinds.NewNamespace(metav1.NamespaceDefault))
		},
	}
	for _, export := range rootExports {
		reference := apis.ExportReference{Path: string(logicalcluster.Root), Name: export.name}
		steps = append(steps, func(tx *kv.Tx) error {
			return t.sharing.Bindings.Ensure(tx, logicalcluster.Root, apiexport.NewBinding(export.name, logicalcluster.Root, reference))
		})
	}
	steps = append(steps, func(tx *kv.Tx) error { return t.RegisterShard(tx, joinfile.Root.Name, t.options.Shard) })
	for name, spec := range stockTypes {
		if spec.DefaultChildWorkspaceType == nil {
			spec.DefaultChildWorkspaceType = new(inRoot(universalType))
		}
		stock := &tenancy.WorkspaceType{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
		object.Annotate(stock, core.PathAnnotation, string(logicalcluster.Root))
		steps = append(steps, func(tx *kv.Tx) error { return t.types.Ensure(tx, logicalcluster.Root, stock) })
	}
	return t.run(ctx, steps...)
}
