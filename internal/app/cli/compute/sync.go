package compute

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"

	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/connections"
	"github.com/coppice-dev/coppice/internal/app/cli/exports"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// The resources of these commands.
var (
	Targets    = client.Resource[workload.SyncTarget](workload.SchemeGroupVersion.WithResource("synctargets"))
	placements = client.Resource[schedulingv1alpha1.Placement](schedulingv1alpha1.SchemeGroupVersion.WithResource("placements"))
)

// UserRole is the ClusterRole that a provider binds to its tenants.
const UserRole = "compute-user"

// Sync asks for a SyncTarget and its agent, or for a new token for one that exists. What is nil stays as it is.
type Sync struct {
	connections.Request
	Labels  map[string]string
	Exports []string
	Quota   corev1.ResourceList
}

// Run can be repeated after a failure.
func (s Sync) Run(ctx context.Context, c *client.Client, path logicalcluster.Path) error {
	s.Target = s.Name
	s.Prepare = func() error {
		// The target's own faults show before anything is written.
		if _, err := s.putTarget(ctx, Targets.In(c, path).DryRun(true)); err != nil {
			return err
		}
		if err := s.requireExports(ctx, c, path); err != nil {
			return err
		}
		if len(s.Exports) == 0 || slices.Contains(s.Exports, workload.DefaultExport) {
			if err := exportStockKinds(ctx, c, path); err != nil {
				return err
			}
		}
		target, err := s.putTarget(ctx, Targets.In(c, path))
		if err != nil {
			return err
		}
		return putUserRole(ctx, c, path, target)
	}
	return s.Connect(ctx, c, path)
}

func (s Sync) requireExports(ctx context.Context, c *client.Client, path logicalcluster.Path) error {
	names, err := client.Exports.In(c, path).Names(ctx)
	for _, name := range s.Exports {
		if err == nil && name != workload.DefaultExport && !slices.Contains(names, name) {
			return fmt.Errorf("--apiexports: %s has no APIExport %q%s", path, name,
				client.DidYouMean(name, append(names, workload.DefaultExport), "make one with coppice export"))
		}
	}
	return err
}

// exportStockKinds keeps the kinds that the provider has added to the export.
func exportStockKinds(ctx context.Context, c *client.Client, path logicalcluster.Path) error {
	schemas, err := stockSchemas()
	if err != nil {
		return err
	}
	plan, err := exports.Request{Name: workload.DefaultExport, Schemas: schemas, Timeout: time.Minute}.Plan(ctx, c, path)
	if err != nil || plan.Outcome == exports.Unchanged {
		return err
	}
	return plan.Apply(ctx)
}

func (s Sync) putTarget(ctx context.Context, targets client.Objects[workload.SyncTarget]) (written *workload.SyncTarget, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		found, err := targets.Find(ctx, s.Name)
		if err != nil {
			return err
		}
		target := cmp.Or(found, &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: s.Name}})
		target.SetGroupVersionKind(workload.SchemeGroupVersion.WithKind("SyncTarget"))
		target.Labels = labels.Merge(target.Labels, s.Labels)
		if s.Quota != nil {
			target.Spec.NamespaceQuota = s.Quota
		}
		if s.Exports != nil {
			target.Spec.SupportedAPIExports = nil
		}
		for _, name := range s.Exports {
			target.Spec.SupportedAPIExports = append(target.Spec.SupportedAPIExports, workload.ExportReference{Export: name})
		}
		if found == nil {
			written, err = targets.Create(ctx, target)
		} else {
			written, err = targets.Update(ctx, s.Name, target)
		}
		return err
	})
	return written, err
}

// putUserRole binds the role to nobody. It adds the target's exports to one that it has made, and leaves any other.
func putUserRole(ctx context.Context, c *client.Client, path logicalcluster.Path, target *workload.SyncTarget) error {
	const managedBy = "app.kubernetes.io/managed-by"
	roles := client.ClusterRoles.In(c, path)
	found, err := roles.Find(ctx, UserRole)
	if err != nil || found != nil && found.Labels[managedBy] != "coppice" {
		return err
	}
	role := cmp.Or(found, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: UserRole, Labels: map[string]string{managedBy: "coppice"}},
		Rules:      []rbacv1.PolicyRule{{Verbs: []string{"use"}, APIGroups: []string{placements.Group}, Resources: []string{"locations"}}},
	})
	for _, supported := range target.Spec.SupportedAPIExports {
		rule := rbacv1.PolicyRule{
			Verbs: []string{"bind"}, APIGroups: []string{client.Exports.Group}, Resources: []string{client.Exports.Resource},
			ResourceNames: []string{supported.Export},
		}
		if !slices.ContainsFunc(role.Rules, func(other rbacv1.PolicyRule) bool { return reflect.DeepEqual(rule, other) }) {
			role.Rules = append(role.Rules, rule)
		}
	}
	if found != nil {
		_, err = roles.Update(ctx, UserRole, role)
	} else if _, err = roles.Create(ctx, role); err == nil {
		c.Say("To let tenants in, bind the ClusterRole %s to them.", UserRole)
	}
	return err
}
