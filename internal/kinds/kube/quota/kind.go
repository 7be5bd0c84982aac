package quota

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A quota in AdminNamespace whose ClusterScopedAnnotation is "true" counts across the workspace.
const (
	AdminNamespace          = "admin"
	ClusterScopedAnnotation = "experimental.quota.kcp.io/cluster-scoped"
)

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	Jobs     *jobs.Queue
	Clusters *directory.Directory
	Catalog  *catalog.Catalog
}

// Quotas enforces the ResourceQuotas of all workspaces.
type Quotas struct {
	deps  Deps
	table *object.TypedStore[corev1.ResourceQuota]

	counter *kv.KeyProjection[*kv.Entry]
	limits  *kv.PrefixProjection[limitsByResource]

	recounting, recountingAll jobs.Kind
}

// Install serves the kind.
func Install(deps Deps) (*Quotas, error) {
	q := &Quotas{
		deps: deps, table: object.NewTypedStore[corev1.ResourceQuota](deps.Objects,
			object.BuiltIn("", "resourcequotas"), object.ProtobufCodec{Version: "v1"}),
	}
	q.installLimits()
	q.installUsage()

	type behaviour = builtin.Behaviour[corev1.ResourceQuota]
	// As content, a quota goes first, and waits for nothing that it counts.
	return q, kinds.Serve(deps.Registry, catalog.Content, builtin.Kind[corev1.ResourceQuota]{
		GroupVersion: corev1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "resourcequotas", Singular: "resourcequota", ShortNames: []string{"quota"}},
		Namespaced:   true,
		List:         &corev1.ResourceQuotaList{},
		Store:        q.table,
		Default:      roundUp,
		Behaviour:    behaviour{Prepare: prepare, Validate: validate, Resets: []string{"status"}},
		Subresources: map[string]builtin.Subresource[corev1.ResourceQuota]{
			"status": {Behaviour: behaviour{Prepare: prepareStatus, Validate: validateStatus, Resets: []string{"spec"}}},
		},
		ReturnDeleted: true,
		Columns: []metav1.TableColumnDefinition{
			{
				Name: "Request", Type: "string",
				Description: "Request represents a minimum amount of cpu/memory that a container may consume.",
			},
			{
				Name: "Limit", Type: "string",
				Description: "Limits control the maximum amount of cpu/memory that a " +
					"container may use independent of contention on the node.",
			},
			builtin.AgeColumn,
		},
		Cells: cells,
	})
}

func roundUp(quota *corev1.ResourceQuota) {
	for _, list := range []corev1.ResourceList{quota.Spec.Hard, quota.Status.Hard, quota.Status.Used} {
		for name, quantity := range list {
			quantity.RoundUp(resource.Milli)
			list[name] = quantity
		}
	}
}

func prepare(_ context.Context, next, old *corev1.ResourceQuota) {
	next.Status = (corev1.ResourceQuotaStatus{})
	if old != nil {
		next.Status = old.Status
	}
}

func prepareStatus(_ context.Context, next, old *corev1.ResourceQuota) {
	next.Spec = old.Spec
	object.KeepAnnotations(old, next, ClusterScopedAnnotation)
}

func cells(quota *corev1.ResourceQuota) []any {
	var requests, limits []string
	for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
		used, hard := quota.Status.Used[name], quota.Status.Hard[name]
		if cell := fmt.Sprintf("%s: %s/%s", name, &used, &hard); strings.HasPrefix(string(name), "limits.") {
			limits = append(limits, cell)
		} else {
			requests = append(requests, cell)
		}
	}
	return []any{strings.Join(requests, ", "), strings.Join(limits, ", "), builtin.Age(quota)}
}
