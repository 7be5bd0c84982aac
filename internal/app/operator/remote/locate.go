package remote

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Workspaces is the resource of that name.
var Workspaces = tenancy.SchemeGroupVersion.WithResource("workspaces")

// Cluster is what a path leads to.
type Cluster struct {
	// ID is empty if the credentials may not read it.
	ID string
	// UID differs between any two workspaces, of one installation or of two. Without an ID it stands for the URL.
	UID string
	// Path is its canonical one, if it has one.
	Path string
}

// Awaited is the error for a path that does not lead to a workspace yet, or no longer.
type Awaited struct {
	Path logicalcluster.Path
	// Gone is false if the Workspace exists, in that Phase.
	Gone  bool
	Phase string
	// Child is the Workspace on which the path depends, in Parent, the nearest ancestor that exists. That is nil if there is none.
	Parent *Workspace
	Child  string
}

// Empty reports whether all that was ever at the path is gone. A Workspace that is yet to be scheduled is a new one.
func (a *Awaited) Empty() bool { return a.Gone || a.Phase == "Scheduling" }

func (a *Awaited) Error() string {
	if a.Gone {
		return fmt.Sprintf("the workspace %s does not exist", a.Path)
	}
	return fmt.Sprintf("the workspace %s waits for the Workspace %s, which is in the phase %q",
		a.Path, a.Parent.Path.Join(a.Child), a.Phase)
}

// Locate finds the workspace behind the path. The error is an *Awaited only if the server has confirmed that there is none to enter.
func (w *Workspace) Locate(ctx context.Context) (Cluster, error) {
	found, err := w.Resource(core.SchemeGroupVersion.WithResource("logicalclusters")).Get(ctx, "cluster", metav1.GetOptions{})
	switch {
	case err == nil:
		return Cluster{
			found.GetAnnotations()[core.ClusterAnnotation], string(found.GetUID()), found.GetAnnotations()[core.PathAnnotation],
		}, nil
	case !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
		return Cluster{}, err
	case apierrors.IsForbidden(err) && w.rest.Get().AbsPath("/api").Do(ctx).Error() == nil: // narrow credentials, which get in
		return Cluster{UID: host.Digest(w.server.url, w.Path)}, nil
	}
	return Cluster{}, w.explain(ctx, err)
}

// Relocate is Locate for a path that has once led to the former cluster. If it starts with an id, it has no
// ancestor that could explain a refusal, but the canonical path has.
func (w *Workspace) Relocate(ctx context.Context, former Cluster) (Cluster, error) {
	cluster, refusal := w.Locate(ctx)
	path, err := logicalcluster.ParsePath(former.Path)
	if !apierrors.IsForbidden(refusal) || err != nil || path == w.Path {
		return cluster, refusal
	}
	canonical, err := w.server.Workspace(path)
	if err != nil {
		return cluster, err
	}
	present, err := canonical.Locate(ctx)
	if awaited, ok := errors.AsType[*Awaited](err); ok && awaited.Empty() || present.ID != "" && present.UID != former.UID {
		return cluster, &Awaited{Path: w.Path, Gone: true}
	}
	return cluster, refusal
}

// explain asks the ancestors why the path was refused, since a missing workspace answers as a forbidden one does.
func (w *Workspace) explain(ctx context.Context, refusal error) error {
	awaited := &Awaited{Path: w.Path, Gone: IsAbsent(refusal) || saysMissing(refusal, w.Path)}
	for path := w.Path; ; {
		above, ok := path.Parent()
		if !ok {
			break
		}
		parent, err := w.server.Workspace(above)
		if err != nil {
			return err
		}
		name := string(path[len(above)+1:])
		child, err := parent.Resource(Workspaces).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			awaited.Parent, awaited.Child = parent, name
			awaited.Phase, _, _ = unstructured.NestedString(child.Object, "status", "phase")
			if path == w.Path || awaited.Phase != "Ready" { // it may have been made since the refusal
				awaited.Gone = false
			}
			if awaited.Phase != "Ready" {
				return awaited
			}
			break
		}
		if IsAbsent(err) {
			awaited.Gone, awaited.Parent, awaited.Child = true, parent, name
			if strings.Contains(err.Error(), fmt.Sprintf("%q", name)) { // else the parent itself is missing, or has no Workspaces
				break
			}
		} else if !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return err
		}
		path = above
	}
	if awaited.Gone {
		return awaited
	}
	return refusal
}

// saysMissing recognizes what Coppice tells admins alone.
func saysMissing(refusal error, path logicalcluster.Path) bool {
	return strings.HasSuffix(refusal.Error(), fmt.Sprintf("the workspace %q does not exist", path))
}
