// Package moving moves workspaces between shards.
//
// Start with Move in move.go. drain.go runs one for each workspace of a shard.
package moving

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
)

const root = logicalcluster.Path(logicalcluster.Root)

type migration = migrationv1alpha1.LogicalClusterMigration

var migrations = client.Resource[migration](migrationv1alpha1.SchemeGroupVersion.WithResource("logicalclustermigrations"))

// Move is that of one workspace. Its migration lies in root and is named after the id, so a second run follows the first one's.
type Move struct {
	ID, To string
	// Progress, if set, sees the status again and again.
	Progress func(*migrationv1alpha1.LogicalClusterMigrationStatus)
}

// Run returns the final status, and deletes the migration. If ctx ends first, it aborts the move unless that is too late.
func (m Move) Run(ctx context.Context, c *client.Client) (*migrationv1alpha1.LogicalClusterMigrationStatus, error) {
	all := migrations.In(c, root)
	found, err := m.start(context.WithoutCancel(ctx), all)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); !found.Status.Phase.Final(); {
		if m.Progress != nil {
			m.Progress(&found.Status)
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(errors.New("interrupted"), Abort(context.WithoutCancel(ctx), c, m.ID))
		case <-time.After(min(40*time.Millisecond+time.Since(began)/4, 500*time.Millisecond)):
		}
		next, err := all.Find(ctx, m.ID)
		switch {
		case err != nil && ctx.Err() == nil:
			return nil, fmt.Errorf("the move goes on, and the same command follows it again: %w", err)
		case err != nil:
		case next == nil || next.UID != found.UID:
			return nil, errors.New("someone else has deleted its migration, which aborts a move that has not been committed")
		default:
			found = next
		}
	}
	if err := all.Delete(context.WithoutCancel(ctx), m.ID); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if found.Status.Phase == migrationv1alpha1.PhaseFailed {
		return nil, errors.New(client.WhyNotReady(found.Status.Conditions, string(found.Status.Phase)))
	}
	return &found.Status, nil
}

func (m Move) start(ctx context.Context, all client.Objects[migration]) (*migration, error) {
	wanted := &migration{
		ObjectMeta: metav1.ObjectMeta{Name: m.ID},
		Spec:       migrationv1alpha1.LogicalClusterMigrationSpec{LogicalCluster: m.ID, DestinationShard: m.To},
	}
	wanted.SetGroupVersionKind(migrationv1alpha1.SchemeGroupVersion.WithKind("LogicalClusterMigration"))
	found, err := all.Create(ctx, wanted)
	if !apierrors.IsAlreadyExists(err) {
		return found, err
	}
	switch found, err = all.Get(ctx, m.ID); {
	case err != nil:
		return nil, err
	case !found.Status.Phase.Final() && found.Spec != wanted.Spec:
		return nil, fmt.Errorf("it is being moved to %q: wait for that, or use coppice move --abort", found.Spec.DestinationShard)
	case !found.Status.Phase.Final():
		return found, nil
	}
	if err := all.Delete(ctx, m.ID); err != nil {
		return nil, err
	}
	return all.Create(ctx, wanted)
}

// Abort deletes the migrations of a workspace in root, and waits until they have gone. A move that has been committed finishes first.
func Abort(ctx context.Context, c *client.Client, id string) error {
	all := migrations.In(c, root)
	return c.Await(ctx, "the move to end", time.Minute, func() (reason string, _ error) {
		open, err := all.List(ctx)
		for _, one := range open {
			if one.Spec.LogicalCluster != id {
				continue
			}
			reason = client.WhyNotReady(one.Status.Conditions, string(one.Status.Phase))
			if err := all.Delete(ctx, one.Name); err != nil && !apierrors.IsNotFound(err) {
				return "", err
			}
		}
		return reason, err
	})
}

// Locate returns a workspace's id and its shard.
func Locate(ctx context.Context, c *client.Client, path logicalcluster.Path) (id, shard string, _ error) {
	lc, err := client.LogicalClusters.In(c, path).Get(ctx, core.LogicalClusterName)
	if err != nil {
		return "", "", err
	}
	return lc.Annotations[core.ClusterAnnotation], lc.Annotations[workspace.ShardAnnotation], nil
}
