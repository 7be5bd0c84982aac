package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// targetController is the controller of a sync target's agent. It tells the engine what the SyncTarget says, and reports there.
type targetController struct {
	*term
	// targetChanged and clusterChanged wake its one goroutine, as reportAgain does.
	targetChanged, clusterChanged signal

	// target is as it was last read or written.
	target *workload.SyncTarget
	// configured describes what the following have been made from. It is empty if they must be made again.
	configured           string
	running              []string
	incompatible         map[schema.GroupResource]string
	imported, authorized error
	nextBeat             time.Time
}

func (c *targetController) run(ctx context.Context) error { return c.lead(ctx, c.follow, c.loop) }

func (c *targetController) follow(ctx context.Context, cluster, workspace metadata.Interface) {
	c.clusterChanged.follow(ctx, cluster.Resource(crds), watch.Options{Name: "CRDs"})
	c.targetChanged.follow(ctx, workspace.Resource(syncTargets), watch.Options{Name: "the SyncTarget", Fields: named(c.SyncTarget)})
}

// loop outlasts any failure, also one at the start: a token or a role may take a moment to hold.
func (c *targetController) loop(ctx context.Context) {
	const (
		firstRetry, longestRetry = 100 * time.Millisecond, 5 * time.Second
		calm                     = 100 * time.Millisecond
	)
	for pause, read := firstRetry, true; ctx.Err() == nil; {
		err := c.step(ctx, read)
		c.noteOutage(ctx, err)
		next := time.Until(c.nextBeat)
		if err == nil {
			pause = firstRetry
		} else {
			next, pause = pause, min(2*pause, longestRetry)
		}
		read = true
		select {
		case <-ctx.Done():
		case <-time.After(next):
		case <-c.targetChanged:
		case <-c.clusterChanged:
			c.configured = ""
			time.Sleep(calm) // a cluster's discovery lags behind its CRDs
		case <-c.reportAgain:
			read = err != nil
			time.Sleep(calm)
		}
	}
}

func (c *targetController) step(ctx context.Context, read bool) error {
	if read {
		target, err := c.syncTarget(ctx)
		if err != nil {
			return err
		}
		c.target = target
		c.imported = c.configure(ctx)
	}
	return errors.Join(c.imported, c.report(ctx))
}

// configure sends no request unless the target has changed, or something is amiss.
func (c *targetController) configure(ctx context.Context) error {
	urls, err := viewsOf(c.target)
	if err != nil {
		return err
	}
	c.engine.SetEndpoints(ctx, urls)
	wanted := fmt.Sprint(c.target.UID, c.target.Generation)
	for _, resource := range c.target.Status.SyncedResources {
		wanted += fmt.Sprint(resource.GroupResource(), resource.Versions, resource.IdentityHash)
	}
	amiss := c.authorized != nil || len(c.incompatible) > 0
	if wanted == c.configured && (!amiss || time.Now().Before(c.nextBeat)) {
		return nil
	}
	kinds, incompatible, err := c.targetKinds(ctx, c.target)
	if err != nil {
		return err
	}
	var needs []rights.Need
	for _, kind := range kinds {
		needs = append(needs, kind.Needs()...)
	}
	if err := c.rights.Grant(ctx, needs); err != nil {
		return err
	}
	c.engine.SetKinds(ctx, kinds)
	c.configured, c.running, c.incompatible = wanted, slices.Sorted(maps.Keys(kinds)), incompatible
	c.authorized = c.rights.Check(ctx, needs)
	return nil
}

// report writes the status if it has changed, or a heartbeat is due.
func (c *targetController) report(ctx context.Context) error {
	next := c.target.DeepCopy()
	c.fillIn(&next.Status)
	if time.Now().Before(c.nextBeat) && equality.Semantic.DeepEqual(next.Status, c.target.Status) {
		return nil
	}
	// Tenants cause this one to change, so it is no reason for a write.
	c.noteFailures(&next.Status)
	next.Status.LastSyncerHeartbeatTime = &metav1.Time{Time: time.Unix(1, 0)} // any change has the server put in its own time
	written, err := client.Send(ctx, c.inWorkspace.Put().AbsPath(pathOf(syncTargets), c.SyncTarget, "status"), next)
	switch {
	case apierrors.IsConflict(err):
		c.targetChanged.raise()
		return nil
	case err != nil:
		return fmt.Errorf("cannot write the SyncTarget's status: %w", err)
	}
	c.target, c.nextBeat = written, time.Now().Add(max(written.Status.HeartbeatInterval.Duration, time.Second))
	return nil
}

func (c *targetController) noteFailures(status *workload.SyncTargetStatus) {
	failing, example := 0, ""
	for _, name := range c.running {
		if report, _ := c.engine.Report(name); report.Failing > 0 {
			failing, example = failing+report.Failing, cmp.Or(example, fmt.Sprintf("%s %.500s", name, report.Example))
		}
	}
	if failing == 0 {
		status.Conditions.MarkTrue(workload.ObjectsSynced)
		return
	}
	status.Conditions.MarkFalse(workload.ObjectsSynced, "ObjectsFailing", conditions.SeverityWarning,
		fmt.Sprintf("%d cannot be synced, such as %s", failing, example))
}

// fillIn leaves alone what is not known yet, so that a restart does not make the target unready.
func (c *targetController) fillIn(status *workload.SyncTargetStatus) {
	set := func(condition, reason string, err error) {
		if err == nil {
			status.Conditions.MarkTrue(condition)
		} else if !errors.Is(err, watch.ErrStarting) {
			status.Conditions.MarkFalse(condition, reason, conditions.SeverityError, fmt.Sprintf("%.4000s", err))
		}
	}
	set(workload.APIImporterReady, "DiscoveryFailed", c.imported)
	if c.imported != nil {
		return
	}
	set(workload.SyncerAuthorized, "SyncerUnauthorized", c.authorized)
	for i := range status.SyncedResources {
		resource := &status.SyncedResources[i]
		if cause, is := c.incompatible[resource.GroupResource()]; is {
			resource.State, resource.Message = workload.ResourceIncompatible, cause
		} else if slices.Contains(c.running, resource.GroupResource().String()) {
			resource.State, resource.Message = workload.ResourceAccepted, ""
		}
	}
	// One shard that is down leaves the target ready for the others.
	cluster, orphans, counted := c.authorized, 0, true
	for _, name := range c.running {
		report, _ := c.engine.Report(name)
		cluster, orphans, counted = cmp.Or(cluster, report.ClusterErr), orphans+report.Orphans, counted && report.Err == nil
	}
	set(workload.SyncerReady, "ClusterUnavailable", cluster)
	if counted {
		status.Orphans = int64(orphans)
	}
}
