package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
)

const (
	// batchBytes and batchObjects end a batch, which one request must get through.
	batchBytes, batchObjects = 512 << 10, 500
	// patience is how long a restore waits for what the server has yet to do, such as to schedule a child.
	patience = 30 * time.Second
)

// Restore says where a file goes.
type Restore struct {
	Parent logicalcluster.Path
	// Workspace has the name, and may have a type, which replaces the saved one, a location and labels.
	Workspace *tenancy.Workspace
	// NewIdentities is for a clone, whose exports must not pass for the original's.
	NewIdentities bool
	Progress      Progress
}

type restoring struct {
	Restore
	*tree
	server Client
	total  int64
	done   atomic.Int64

	mu sync.Mutex
	// hidden are the workspaces whose leases must be renewed.
	hidden   sets.Set[logicalcluster.ID]
	warnings sets.Set[string]
}

// Run returns once the workspace and all below it have come to light, with what it has had to leave out. Their initializers may
// still be at work. After a failure it deletes what it has made, which the server would otherwise do a little later.
func (r Restore) Run(ctx context.Context, c Client, file *File) (warnings []string, err error) {
	run := &restoring{Restore: r, server: c, total: file.Objects(), hidden: sets.New[logicalcluster.ID](), warnings: sets.New[string]()}
	parent, err := client.Receive[core.LogicalCluster](ctx,
		c.Request(http.MethodGet, r.Parent, "apis", core.SchemeGroupVersion.String(), "logicalclusters", core.LogicalClusterName))
	top := r.Parent
	if err == nil {
		top = logicalcluster.Path(cmp.Or(parent.Annotations[core.PathAnnotation], string(top)))
	} else if !apierrors.IsForbidden(err) { // the right to create workspaces is enough
		return nil, err
	}
	if run.tree, err = newTree(file, top.Join(r.Workspace.Name)); err != nil {
		return nil, err
	}
	if r.NewIdentities {
		run.renewIdentities()
	}
	wanted := run.wanted()
	if err := run.check(ctx, wanted); err != nil {
		return nil, err
	}
	created, err := send[tenancy.Workspace](ctx, run.workspacesIn(http.MethodPost, r.Parent), wanted)
	if err != nil {
		return nil, err
	}
	if err := run.fill(ctx); err != nil {
		return nil, errors.Join(err, run.discard(context.WithoutCancel(ctx), created))
	}
	return sets.List(run.warnings), run.protect(ctx)
}

func (r *restoring) workspacesIn(method string, parent logicalcluster.Path, name ...string) *rest.Request {
	return r.server.Request(method, parent, append([]string{"apis", tenancy.SchemeGroupVersion.String(), "workspaces"}, name...)...)
}

func (r *restoring) wanted() *tenancy.Workspace {
	wanted := r.Workspace.DeepCopy()
	wanted.SetGroupVersionKind(tenancy.SchemeGroupVersion.WithKind("Workspace"))
	metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, snapshotv1alpha1.RestoreAnnotation, "true")
	// A home and the root have types that no child can have.
	if saved := r.places[0].Type; wanted.Spec.Type == nil && saved != "root:home" && saved != "root:root" {
		if path, ok := logicalcluster.Path(saved).Parent(); ok {
			wanted.Spec.Type = &tenancy.WorkspaceTypeReference{Path: string(path), Name: saved[len(path)+1:]}
		}
	}
	return wanted
}

// check names all that is missing, and learns the identities that exports have here.
func (r *restoring) check(ctx context.Context, wanted *tenancy.Workspace) error {
	needs, identities, err := r.needs()
	if err != nil {
		return err
	}
	own := *cmp.Or(wanted.Spec.Type, &tenancy.WorkspaceTypeReference{})
	needs.Types = append([]tenancy.WorkspaceTypeReference{own},
		slices.DeleteFunc(needs.Types, func(other tenancy.WorkspaceTypeReference) bool { return other == own })...)
	verdict, err := send[snapshotv1alpha1.Verdict](ctx, r.server.Request(http.MethodPost, r.Parent, snapshotv1alpha1.CheckPath), needs)
	if err != nil {
		return err
	} else if len(verdict.Missing) > 0 {
		return fmt.Errorf("nothing has been made, since the snapshot needs what is not here: %s", strings.Join(verdict.Missing, "; "))
	}
	for i, now := range verdict.Identities[:min(len(verdict.Identities), len(identities))] {
		if identities[i] != "" {
			r.identities = append(r.identities, identities[i], now)
		}
	}
	return nil
}

func (r *restoring) fill(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go wait.UntilWithContext(ctx, r.renewLeases, snapshotv1alpha1.Lease/4)
	if err := runTasks(ctx, r.enter(r.places[0])); err != nil {
		return err
	}
	if i := slices.IndexFunc(r.places, func(p *place) bool { return p.id == "" }); i >= 0 {
		return fmt.Errorf("the snapshot has no Workspace for %s", r.places[i].Path)
	}
	for stage := roles; stage <= finish; stage++ {
		for _, p := range slices.Backward(r.places) { // a parent comes to light after its children
			for _, resource := range p.resources() {
				if stageOf(resource) != stage {
					continue
				}
				if err := r.writeAll(ctx, p, resource); err != nil {
					return err
				}
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.hidden) > 0 {
		return errors.New("the snapshot lacks a LogicalCluster")
	}
	return nil
}

// enter waits for a new workspace and lays its foundations. Its bindings, types and children follow, each as soon as it can.
func (r *restoring) enter(p *place) task {
	return func(ctx context.Context) (next []task, _ error) {
		result, err := r.post(ctx, p, snapshotv1alpha1.Batch{})
		if err != nil {
			return nil, pending{fmt.Errorf("%s has not been scheduled: %w", p.path, err)}
		}
		r.settle(p, logicalcluster.ID(result.ID))
		r.mu.Lock()
		r.hidden.Insert(p.id)
		r.mu.Unlock()
		for _, resource := range foundations {
			if err := r.writeAll(ctx, p, resource); err != nil {
				return nil, final{err}
			}
		}
		for _, resource := range []metav1.GroupResource{bindings, workspaceTypes, workspaces} {
			for _, object := range p.setup[resource] {
				next = append(next, r.setUp(p, resource, object))
			}
		}
		return next, nil
	}
}

func (r *restoring) setUp(p *place, resource metav1.GroupResource, object *unstructured.Unstructured) task {
	return func(ctx context.Context) ([]task, error) {
		text, err := json.Marshal(object.Object)
		if err == nil {
			text, err = r.rewrite(p, resource, text)
		}
		if err == nil {
			_, err = r.post(ctx, p, snapshotv1alpha1.Batch{Resource: resource, Objects: []json.RawMessage{text}})
		}
		if err != nil {
			return nil, fmt.Errorf("cannot restore the %s of %s: %w", resource.String(), p.path, err)
		}
		if child := r.childOf(object); resource == workspaces && child != nil {
			return []task{r.enter(child)}, nil
		}
		return nil, nil
	}
}

// writeAll has a few batches under way at once, whose transactions etcd can sync together.
func (r *restoring) writeAll(ctx context.Context, p *place, resource metav1.GroupResource) error {
	group, ctx := errgroup.WithContext(ctx)
	if group.SetLimit(3); stageOf(resource) == rules {
		group.SetLimit(1)
	}
	err := r.inBatches(p, resource, func(objects []json.RawMessage) error {
		group.Go(func() error {
			return runTasks(ctx, func(ctx context.Context) ([]task, error) {
				_, err := r.post(ctx, p, snapshotv1alpha1.Batch{Resource: resource, Objects: objects, Finish: resource == logicalClusters})
				return nil, err
			})
		})
		return context.Cause(ctx)
	})
	if err := cmp.Or(group.Wait(), err); err != nil {
		return fmt.Errorf("cannot restore the %s of %s: %w", resource.String(), p.path, err)
	}
	return nil
}

func (r *restoring) inBatches(p *place, resource metav1.GroupResource, take func([]json.RawMessage) error) error {
	var objects []json.RawMessage
	size := 0
	for text, err := range r.file.objects(p.Saved, resource) {
		if err == nil {
			text, err = r.rewrite(p, resource, bytes.Clone(text))
		}
		if err == nil && len(objects) > 0 && (size+len(text) > batchBytes || len(objects) == batchObjects) {
			err, objects, size = take(objects), nil, 0
		}
		if err != nil {
			return err
		}
		objects, size = append(objects, text), size+len(text)
	}
	if len(objects) == 0 {
		return nil
	}
	return take(objects)
}

func (r *restoring) post(ctx context.Context, p *place, batch snapshotv1alpha1.Batch) (*snapshotv1alpha1.Result, error) {
	batch.Bindings, batch.WithoutChildren = p.renamed, r.file.LeftOut > 0
	request := r.server.Request(http.MethodPost, cmp.Or(logicalcluster.Path(p.id), p.path), snapshotv1alpha1.RestorePath)
	result, err := send[snapshotv1alpha1.Result](ctx, request.MaxRetries(0), batch)
	if err != nil {
		return nil, err
	}
	r.Progress.tell(r.done.Add(int64(len(batch.Objects))), r.total)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.warnings.Insert(result.Warnings...); batch.Finish {
		r.hidden.Delete(p.id)
	}
	return result, nil
}

func (r *restoring) renewLeases(ctx context.Context) {
	r.mu.Lock()
	ids := r.hidden.UnsortedList()
	r.mu.Unlock()
	for _, id := range ids {
		request := r.server.Request(http.MethodPost, logicalcluster.Path(id), snapshotv1alpha1.RestorePath)
		_, _ = send[snapshotv1alpha1.Result](ctx, request, snapshotv1alpha1.Batch{}) // if the lease does run out, the next batch fails
	}
}

// protect gives the children back their protection.
func (r *restoring) protect(ctx context.Context) error {
	for _, p := range r.places {
		for _, child := range p.setup[workspaces] {
			if child.GetAnnotations()[workspace.ProtectedAnnotation] != "true" {
				continue
			}
			err := r.workspacesIn(http.MethodPatch, p.path, child.GetName()).SetHeader("Content-Type", string(types.MergePatchType)).
				Body(fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, workspace.ProtectedAnnotation)).Do(ctx).Error()
			if err != nil {
				return fmt.Errorf("all has been restored, but %s is not protected again: %w", p.path.Join(child.GetName()), err)
			}
		}
	}
	return nil
}

// discard waits until the name is free.
func (r *restoring) discard(ctx context.Context, created *tenancy.Workspace) error {
	_, err := send[json.RawMessage](ctx, r.workspacesIn(http.MethodDelete, r.Parent, created.Name),
		metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(created.UID))})
	if err == nil {
		err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
			left, err := client.Receive[tenancy.Workspace](ctx, r.workspacesIn(http.MethodGet, r.Parent, created.Name))
			return err == nil && left.UID != created.UID, err
		})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("the unfinished workspace is still there, and the server will delete it within %s: %w", snapshotv1alpha1.Lease,
			err)
	}
	return nil
}
