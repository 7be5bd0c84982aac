package compute

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/connections"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
)

// Target is a SyncTarget that a command acts on.
type Target struct {
	Client *client.Client
	Path   logicalcluster.Path
	Name   string
}

func (t Target) get(ctx context.Context) (*workload.SyncTarget, error) {
	all := Targets.In(t.Client, t.Path)
	target, err := all.Find(ctx, t.Name)
	if err != nil || target != nil {
		return target, err
	}
	names, err := all.Names(ctx)
	return nil, cmp.Or(err, fmt.Errorf("%s has no SyncTarget %q%s", t.Path, t.Name,
		client.DidYouMean(t.Name, names, "make one with coppice workload sync")))
}

func (t Target) edit(ctx context.Context, change func(*workload.SyncTargetSpec)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		target, err := t.get(ctx)
		if err == nil {
			change(&target.Spec)
			_, err = Targets.In(t.Client, t.Path).Update(ctx, t.Name, target)
		}
		return err
	})
}

// Cordon keeps new namespaces away.
func (t Target) Cordon(ctx context.Context) error {
	return t.edit(ctx, func(spec *workload.SyncTargetSpec) { spec.Unschedulable = true })
}

// Uncordon also ends a drain. What has begun to move goes on.
func (t Target) Uncordon(ctx context.Context) error {
	return t.edit(ctx, func(spec *workload.SyncTargetSpec) {
		spec.Unschedulable, spec.EvictAfter, spec.EvictVolumes = false, nil, false
	})
}

// evict goes by the server's clock: the target's own creation is a time that has passed there.
func (t Target) evict(ctx context.Context, volumes bool) error {
	target, err := t.get(ctx)
	if err != nil {
		return err
	}
	passed := cmp.Or(target.Status.LastSyncerHeartbeatTime, &target.CreationTimestamp)
	return t.edit(ctx, func(spec *workload.SyncTargetSpec) {
		spec.Unschedulable, spec.EvictAfter, spec.EvictVolumes = true, passed, volumes
	})
}

// Drain has all namespaces moved to other targets, and waits for that. Without force it fails once only those with volumes are left.
func (t Target) Drain(ctx context.Context, force bool, timeout time.Duration) error {
	if err := t.evict(ctx, force); err != nil {
		return err
	}
	return t.Client.Await(ctx, t.Name+" to be empty", timeout, func() (string, error) {
		left, err := t.namespaces(ctx)
		if pinned := left[hasVolumes]; err == nil && !force && len(pinned) > 0 && len(left) == 1 {
			return "", fmt.Errorf("%s keeps the namespaces with volumes, since a move would lose their data (%s): "+
				"have their tenants save and delete those, or give the data up with --force", t.Name, examples(pinned))
		}
		if err != nil || len(left[starting]) == 0 {
			return left.String(), err
		}
		failures, err := t.failuresElsewhere(ctx)
		return left.String() + failures, err
	})
}

// failuresElsewhere tells what the other targets cannot sync, since a namespace does not move until all of it can.
func (t Target) failuresElsewhere(ctx context.Context) (text string, _ error) {
	all, err := Targets.In(t.Client, t.Path).List(ctx)
	for _, other := range all {
		if synced := other.Status.Conditions.Get(workload.ObjectsSynced); other.Name != t.Name && synced != nil && synced.Message != "" {
			text += fmt.Sprintf("; on %s, %q", other.Name, synced.Message)
		}
	}
	return text, err
}

// Remove deletes the target and its agent's account. Without force the target must be empty.
func (t Target) Remove(ctx context.Context, force bool) error {
	targets := Targets.In(t.Client, t.Path)
	target, err := targets.Find(ctx, t.Name)
	if err == nil && target != nil {
		if err = t.releaseNamespaces(ctx, force); err == nil {
			err = targets.Delete(ctx, t.Name)
		}
	}
	if err != nil {
		return err
	}
	hadAccount, err := connections.RemoveTarget(ctx, t.Client, t.Path, t.Name)
	if err == nil && target == nil && !hadAccount {
		_, err = t.get(ctx)
	}
	return err
}

func (t Target) releaseNamespaces(ctx context.Context, force bool) error {
	if force {
		return t.evict(ctx, true)
	}
	return t.Client.Await(ctx, "the shards to let go of "+t.Name, time.Minute, func() (string, error) {
		left, errLeft := t.namespaces(ctx)
		target, errTarget := t.get(ctx)
		switch err := cmp.Or(errLeft, errTarget); {
		case err != nil:
			return "", err
		case len(left) > 0:
			return "", fmt.Errorf("%s still has namespaces: move them with coppice workload drain %[1]s, "+
				"or with --force have them start anew elsewhere, without their volumes", t.Name)
		case len(target.Status.VirtualWorkspaces) > 1:
			return "the shard " + target.Status.VirtualWorkspaces[1].Shard + " has yet to report", nil
		}
		return "", nil
	})
}

// stage is how far a namespace has come in leaving a target. It completes a sentence that starts with a count.
type stage string

const (
	undecided  stage = "to be moved"
	hasVolumes stage = "with volumes"
	noRoom     stage = "with no other target to go to"
	starting   stage = "starting on another target"
	removing   stage = "being removed, or kept by a hold"
)

// remaining has the names of a target's namespaces, each after its workspace's id.
type remaining map[stage][]string

func (r remaining) String() string {
	var parts []string
	for _, at := range []stage{undecided, starting, removing, noRoom, hasVolumes} {
		if names := r[at]; len(names) > 0 {
			parts = append(parts, fmt.Sprintf("%d %s (%s)", len(names), at, examples(names)))
		}
	}
	return strings.Join(parts, "; ")
}

func examples(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// namespaces reads the target's own view, on each shard.
func (t Target) namespaces(ctx context.Context) (remaining, error) {
	target, err := t.get(ctx)
	if err != nil {
		return nil, err
	}
	left := remaining{}
	for _, view := range target.Status.VirtualWorkspaces {
		config := rest.CopyConfig(t.Client.Config)
		if config.Host = view.SyncerURL + "/clusters/*"; syncer.CheckEndpoint(view.SyncerURL) != nil {
			return nil, fmt.Errorf("the shard %s has no https URL", view.Shard)
		}
		shard, err := corev1client.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		list, err := shard.Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("cannot list the namespaces on the shard %s (%s)", view.Shard, err.Error())
		}
		for i := range list.Items {
			ns := &list.Items[i]
			assigned, err := assignment.Of(ns.Annotations)
			if err != nil {
				return nil, err
			}
			at := t.stageOf(ns, assigned)
			left[at] = append(left[at], ns.Annotations[core.ClusterAnnotation]+"/"+ns.Name)
		}
	}
	return left, nil
}

func (t Target) stageOf(ns *corev1.Namespace, assigned assignment.Assignment) stage {
	says := func(reason string) bool {
		return slices.ContainsFunc(ns.Status.Conditions, func(c corev1.NamespaceCondition) bool {
			return c.Type == schedulingv1alpha1.NamespaceScheduled && c.Reason == reason
		})
	}
	switch {
	case assigned.Previous == t.Name:
		return starting
	case assigned.Target != t.Name || ns.DeletionTimestamp != nil:
		return removing
	case says(assignment.HasVolumes):
		return hasVolumes
	case says(assignment.NoValidTarget):
		return noRoom
	}
	return undecided
}
