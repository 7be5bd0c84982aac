package connections

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Disconnect revokes an agent's account, and then takes its finalizer off the consumers' objects, which it can no longer put back.
// The ClusterRole that records the connection goes last, so that a run that fails can be repeated.
func Disconnect(ctx context.Context, c *client.Client, path logicalcluster.Path, name string) error {
	known, err := List(ctx, c, path)
	if err != nil {
		return err
	}
	settings, exists := known[name]
	if !exists {
		return fmt.Errorf("%s has no connection %q%s", path, name,
			client.DidYouMean(name, slices.Sorted(maps.Keys(known)), "give the name that coppice connect was given"))
	}
	if settings.Target != "" {
		return fmt.Errorf("%s is a SyncTarget: run coppice workload remove %[1]s", name)
	}
	delete(known, name)
	a := accountOf(c, path, name)
	if err := a.revoke(ctx); err != nil {
		return err
	}
	if err := leaveExport(ctx, c, path, settings, known); err != nil {
		return fmt.Errorf("the agent's account is revoked, but %w: run this command again to finish", err)
	}
	if err := remove(ctx, a, a.clusterRoles); err != nil {
		return err
	}
	c.Say("Disconnected %s. The copies in the service cluster stay, and so does the agent, in the namespace %s.", name, settings.Namespace)
	return nil
}

// RemoveTarget deletes the account of a SyncTarget's agent, and reports whether there was one.
func RemoveTarget(ctx context.Context, c *client.Client, path logicalcluster.Path, name string) (bool, error) {
	known, err := List(ctx, c, path)
	if err != nil || known[name].Target == "" {
		return false, err
	}
	a := accountOf(c, path, name)
	if err := a.revoke(ctx); err != nil {
		return true, err
	}
	return true, remove(ctx, a, a.clusterRoles)
}

func leaveExport(ctx context.Context, c *client.Client, path logicalcluster.Path, settings Settings, known map[string]Settings) error {
	export, err := client.Exports.In(c, path).Find(ctx, settings.Export)
	if err != nil || export == nil {
		return err
	}
	hasConsumers, err := release(ctx, c, path, export, settings.Agent)
	if err != nil {
		return err
	}
	switch others := matching(known, func(s Settings) bool { return s.Export == export.Name }); {
	case export.Labels[Label] == "":
		c.Say("The export %s and its schemas stay, since coppice connect did not make it.", export.Name)
	case len(others) > 0:
		c.Say("The export %s and its schemas stay, since it has the connection %s.", export.Name, others[0])
	case hasConsumers:
		c.Say("The export %s and its schemas stay, since it has consumers. Their objects stay too.", export.Name)
	default:
		return deleteExport(ctx, c, path, export)
	}
	return nil
}

var endpointSlices = client.Resource[apisv1alpha1.APIExportEndpointSlice](
	apisv1alpha1.SchemeGroupVersion.WithResource("apiexportendpointslices"))

// release takes an agent's finalizer off all consumers' objects.
func release(
	ctx context.Context, c *client.Client, path logicalcluster.Path, export *apis.APIExport, agent string,
) (hasConsumers bool, failures error) {
	slice, err := endpointSlices.In(c, path).Get(ctx, export.Name)
	if err != nil || len(slice.Status.Endpoints) == 0 {
		return false, err
	}
	var urls []string
	for _, endpoint := range slice.Status.Endpoints {
		urls = append(urls, endpoint.URL)
	}
	for _, offered := range export.Spec.Resources {
		found, err := client.Schemas.In(c, path).Get(ctx, offered.Schema)
		if err != nil {
			return true, err
		}
		if i := slices.IndexFunc(found.Spec.Versions, func(v apisv1alpha1.APIResourceVersion) bool { return v.Served }); i >= 0 {
			resource := schema.GroupVersionResource{Group: offered.Group, Version: found.Spec.Versions[i].Name, Resource: offered.Name}
			failures = errors.Join(failures, syncer.Abandon(ctx, c.Config, agent, resource, urls))
		}
	}
	return true, failures
}

// deleteExport also deletes the schemas that it offers, unless another export offers them too.
func deleteExport(ctx context.Context, c *client.Client, path logicalcluster.Path, export *apis.APIExport) error {
	all, err := client.Exports.In(c, path).List(ctx)
	if err != nil {
		return err
	}
	shared := map[string]bool{}
	for _, other := range all {
		for _, offered := range other.Spec.Resources {
			shared[offered.Schema] = shared[offered.Schema] || other.Name != export.Name
		}
	}
	for _, offered := range export.Spec.Resources {
		if shared[offered.Schema] {
			c.Say("The schema %s stays, since another export offers it.", offered.Schema)
		} else if err := client.Schemas.In(c, path).Delete(ctx, offered.Schema); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	if err := client.Exports.In(c, path).Delete(ctx, export.Name); err != nil {
		return err
	}
	c.Say("Deleted the export %s, which had no consumers.", export.Name)
	return nil
}
