package root

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// step is a transaction that changes nothing if it has been done, so a start that was killed, or a concurrent one, does no harm.
type step func(tx *kv.Tx) error

func (w *Workspace) run(ctx context.Context, steps ...step) error {
	for _, step := range steps {
		if _, err := w.deps.DB.Update(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// Bootstrap creates what a fresh root has. It leaves alone the types that an admin has changed.
func (w *Workspace) Bootstrap(ctx context.Context) error {
	if err := w.publishExports(ctx); err != nil {
		return fmt.Errorf("cannot publish the root exports: %w", err)
	}
	steps := []step{
		func(tx *kv.Tx) error {
			return w.deps.Clusters.Store.Refresh(tx, logicalcluster.Root, "", core.LogicalClusterName)
		},
		func(tx *kv.Tx) error {
			return w.deps.Core.Namespaces.Ensure(tx, logicalcluster.Root, corekinds.NewNamespace(metav1.NamespaceDefault))
		},
	}
	for _, export := range append(slices.Clip(rootExports), migrationExport) {
		reference := apis.ExportReference{Path: string(logicalcluster.Root), Name: export.name}
		steps = append(steps, func(tx *kv.Tx) error {
			return w.deps.APIs.Bindings.Ensure(tx, logicalcluster.Root,
				apiexport.NewBinding(export.name, logicalcluster.Root, reference))
		})
	}
	steps = append(steps, func(tx *kv.Tx) error {
		return w.deps.Shards.Register(tx, joinfile.Root.Name, w.deps.Addresses, w.deps.Labels)
	})
	for name, spec := range workspacetype.Defaults {
		if spec.DefaultChildWorkspaceType == nil {
			spec.DefaultChildWorkspaceType = new(workspacetype.InRoot(workspacetype.Universal))
		}
		initial := &tenancy.WorkspaceType{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
		object.Annotate(initial, core.PathAnnotation, string(logicalcluster.Root))
		steps = append(steps, func(tx *kv.Tx) error { return w.deps.Types.Store.Ensure(tx, logicalcluster.Root, initial) })
	}
	return w.run(ctx, steps...)
}

// publishExports makes the root and its exports.
func (w *Workspace) publishExports(ctx context.Context) error {
	root := &core.LogicalCluster{ObjectMeta: metav1.ObjectMeta{Name: core.LogicalClusterName, Annotations: map[string]string{
		workspace.TypeAnnotation:    "root:root",
		workspace.LineageAnnotation: "root:universal,root:root",
		workspace.OwnerAnnotation:   `{"username":"system:kcp-bootstrapper"}`,
		workspace.ShardAnnotation:   joinfile.Root.Name,
	}}}
	if err := w.run(ctx, func(tx *kv.Tx) error { return w.deps.Clusters.Store.Ensure(tx, logicalcluster.Root, root) }); err != nil {
		return err
	}
	for _, wanted := range rootExports {
		if err := w.publishExport(ctx, wanted.name, wanted.group, wanted.resources); err != nil {
			return err
		}
		export, err := w.deps.APIs.Exports.Get(w.deps.DB.Read(ctx), logicalcluster.Root, "", wanted.name)
		if err != nil {
			return err
		}
		if hash := export.Status.IdentityHash; hash == "" || hash != w.deps.Identities[wanted.name] {
			return fmt.Errorf("the export %s lacks its identity: %v", wanted.name, export.Status.Conditions)
		}
	}
	return w.publishExport(ctx, migrationExport.name, migrationExport.group, migrationExport.resources)
}

// publishExport points the export at this release's schemas, and deletes those of the release before.
func (w *Workspace) publishExport(ctx context.Context, name, group string, plurals []string) error {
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
		steps = append(steps, func(tx *kv.Tx) error { return w.deps.APIs.Schemas.Ensure(tx, logicalcluster.Root, apiSchema) })
		resources = append(resources, apis.ResourceSchema{
			Name: plural, Group: group, Schema: apiSchema.Name, Storage: apis.ResourceStorage{CRD: &apis.CRDStorage{}},
		})
	}
	err := w.run(ctx, append(steps, func(tx *kv.Tx) error {
		export, err := w.deps.APIs.Exports.Get(&tx.Reader, logicalcluster.Root, "", name)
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
		return w.deps.APIs.Exports.Put(tx, logicalcluster.Root, export)
	})...)
	for _, old := range replaced {
		if err == nil && !slices.ContainsFunc(resources, func(r apis.ResourceSchema) bool { return r.Schema == old.Schema }) {
			err = w.run(ctx, func(tx *kv.Tx) error { return w.deps.APIs.Schemas.Remove(tx, logicalcluster.Root, "", old.Schema) })
		}
	}
	return err
}
