package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/warning"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// workspaceAdmission completes and checks clients' writes of Workspaces.
type workspaceAdmission struct {
	clusters *directory.Directory
	types    *workspacetype.Types
	granted  func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

type workspaceRequest = admissionchain.Request[tenancy.Workspace]

// placementAnnotations record what the server decided. Not even system:masters can set them.
var placementAnnotations = []string{
	workspace.IDAnnotation, workspace.ShardAnnotation, workspace.ShardHashAnnotation,
	workspace.LineageAnnotation, workspace.MadeByAdminAnnotation, workspace.ProtectedBelowAnnotation, workspace.UndeleteAnnotation,
}

// passedOnAnnotations go to the LogicalCluster when that is made, and never again.
var passedOnAnnotations = []string{workspace.OwnerAnnotation, directory.RequiredGroupsAnnotation}

// completeWorkspace gives a new Workspace its owner, its required groups and its type.
func (a *workspaceAdmission) completeWorkspace(r *workspaceRequest) error {
	ws := r.New
	if r.Old != nil {
		object.KeepAnnotations(r.Old, ws, placementAnnotations...)
		for _, key := range passedOnAnnotations {
			if _, set := ws.Annotations[key]; !set && workspace.IDOf(r.Old) != "" {
				object.KeepAnnotations(r.Old, ws, key)
			}
		}
		keepCompletedSpec(&r.Old.Spec, &ws.Spec)
		return nil
	}
	object.KeepAnnotations(nil, ws, placementAnnotations...)
	parent, err := a.clusters.Get(r.Reader, r.Cluster)
	if err != nil {
		return err
	}
	if parent == nil {
		return r.Forbid("the parent workspace does not exist")
	}
	privileged := userinfo.In(r.GetUserInfo(), userinfo.Masters)
	if _, forAnother := ws.Annotations[workspace.OwnerAnnotation]; privileged && forAnother {
		object.Annotate(ws, workspace.MadeByAdminAnnotation, "true")
	}
	if !privileged {
		if groups, set := ws.Annotations[directory.RequiredGroupsAnnotation]; set && groups != parent.RequiredGroups {
			warning.AddWarning(r.Context(), "", "the annotation "+directory.RequiredGroupsAnnotation+
				" was ignored: only "+userinfo.Masters+" can set it on a Workspace")
		}
		object.Annotate(ws, workspace.OwnerAnnotation, workspace.EncodeOwner(workspace.UserInfo(r.GetUserInfo())))
		delete(ws.Annotations, directory.RequiredGroupsAnnotation)
	}
	if _, own := ws.Annotations[directory.RequiredGroupsAnnotation]; !own && parent.RequiredGroups != "" {
		object.Annotate(ws, directory.RequiredGroupsAnnotation, parent.RequiredGroups)
	}
	if ws.Spec.Mount != nil {
		return nil // it has no type
	}
	if ws.Spec.Type != nil && ws.Spec.Type.Name == "" {
		return nil // the schema refuses it
	}
	err = a.completeType(r, parent)
	if refusal, ok := errors.AsType[workspacetype.UnusableError](err); ok {
		return r.Forbid("%w", refusal)
	}
	return err
}

// keepCompletedSpec lets a Workspace be replaced with the manifest that it was made from, which lacks all that the server added.
func keepCompletedSpec(old, next *tenancy.WorkspaceSpec) {
	if next.Cluster != "" || next.URL != "" {
		return
	}
	next.Cluster, next.URL = old.Cluster, old.URL
	if next.Type == nil || (next.Type.Path == "" && old.Type != nil && next.Type.Name == old.Type.Name) {
		next.Type = old.Type
	}
}

func (a *workspaceAdmission) completeType(r *workspaceRequest, parent *directory.Info) error {
	ws := r.New
	above, err := a.types.LineageOf(r.Reader, parent)
	if err != nil {
		return err
	}
	if ws.Spec.Type == nil {
		ws.Spec.Type = new(above.DefaultChild())
	}
	types, err := a.types.Resolve(r.Reader, parent, *ws.Spec.Type, func(id workspacetype.ID) (bool, error) {
		return a.granted(r.Context(), id.Cluster, workspacetype.Attributes(r.GetUserInfo(), "use", id.Name))
	})
	if err != nil {
		return err
	}
	if ws.Spec.Type.Path == "" {
		ws.Spec.Type.Path = string(types.Own().Home.Path)
	}
	object.Annotate(ws, workspace.LineageAnnotation, types.Pinned())
	for key, value := range types.Own().Spec.AdditionalWorkspaceLabels {
		if _, set := ws.Labels[key]; !set {
			object.Label(ws, key, value)
		}
	}
	return a.types.CheckPlace(r.Reader, above, types)
}

func (a *workspaceAdmission) admitWorkspace(r *workspaceRequest) error {
	if err := admitProtection(r); err != nil || r.New == nil {
		return err
	}
	if r.GetSubresource() != "" {
		return workspace.RequireAdmin(r.Attributes)
	}
	spec, before := &r.New.Spec, &tenancy.WorkspaceSpec{}
	if r.Old != nil {
		before = &r.Old.Spec
	}
	if !userinfo.In(r.GetUserInfo(), userinfo.Masters) && (spec.Cluster != before.Cluster || spec.URL != before.URL) {
		return r.Forbid("spec.cluster and spec.URL can only be set or changed by system privileged users")
	}
	if spec.Location != nil {
		path := field.NewPath("spec", "location", "selector")
		errs := metavalidation.ValidateLabelSelector(spec.Location.Selector, metavalidation.LabelSelectorValidationOptions{}, path)
		if len(errs) > 0 {
			return workspace.Invalid(r, errs...)
		}
	}
	if err := refuseClusterAnnotations(r); err != nil {
		return err
	}
	switch {
	case r.Old == nil:
		return a.admitNewWorkspace(r)
	case !equality.Semantic.DeepEqual(spec.Type, before.Type):
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "type"), spec.Type, "type is immutable"))
	case spec.Cluster != before.Cluster:
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "cluster"), spec.Cluster, "cluster is immutable"))
	case spec.URL == "" && before.URL != "":
		return workspace.Invalid(r, field.Required(field.NewPath("spec", "URL"), "URL cannot be unset"))
	case spec.URL != before.URL:
		return workspace.Invalid(r, field.Forbidden(field.NewPath("spec", "URL"), "follows from the externalURL of the workspace's Shard"))
	case workspace.IDOf(r.Old) != "":
		return admitScheduled(r)
	}
	return nil
}

// admitScheduled refuses changes to what has only had an effect when the workspace was made.
func admitScheduled(r *workspaceRequest) error {
	old, next := r.Old, r.New
	if !equality.Semantic.DeepEqual(selectorOf(old), selectorOf(next)) {
		return workspace.Invalid(r, field.Forbidden(field.NewPath("spec", "location"), fmt.Sprintf(
			"is immutable once a shard has been chosen: the workspace is on %q, and only a server admin can move it",
			old.Annotations[workspace.ShardAnnotation])))
	}
	if key := directory.RequiredGroupsAnnotation; next.Annotations[key] != old.Annotations[key] {
		return r.Forbid("the annotation %s counts only on a new Workspace: change it on the workspace's own LogicalCluster", key)
	}
	was, errOld := workspace.DecodeOwner(old.Annotations)
	is, errNew := workspace.DecodeOwner(next.Annotations)
	if errOld == nil && (errNew != nil || (is != nil && (was == nil || is.Username != was.Username))) {
		return r.Forbid("the annotation %s counts only on a new Workspace: change the binding workspace-admin inside it",
			workspace.OwnerAnnotation)
	}
	return nil
}

// selectorOf is the same for all ways of saying that any shard will do.
func selectorOf(ws *tenancy.Workspace) metav1.LabelSelector {
	if location := ws.Spec.Location; location != nil && location.Selector != nil {
		return *location.Selector
	}
	return metav1.LabelSelector{}
}

// refuseClusterAnnotations catches an admin's annotation that was meant for the LogicalCluster.
func refuseClusterAnnotations(r *workspaceRequest) error {
	for key, value := range r.New.Annotations {
		forCluster := key == directory.TenantAnnotation || strings.HasPrefix(key, directory.LimitPrefix)
		if forCluster && (r.Old == nil || r.Old.Annotations[key] != value) {
			return r.Forbid("the annotation %s counts only on the workspace's own LogicalCluster", key)
		}
	}
	return nil
}

func (a *workspaceAdmission) admitNewWorkspace(r *workspaceRequest) error {
	ws := r.New
	if err := workspace.CheckName(r, ws.Name); err != nil {
		return err
	}
	if ws.Spec.Mount == nil && ws.Annotations[workspace.LineageAnnotation] == "" {
		return workspace.Invalid(r, field.Required(field.NewPath("spec", "type", "name"), ""))
	}
	if id := logicalcluster.ID(ws.Spec.Cluster); id != "" && !id.IsGenerated() {
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "cluster"), id, "must have 16 lower-case letters and digits"))
	}
	if _, err := workspace.DecodeOwner(ws.Annotations); err != nil {
		return r.Forbid("the annotation %s must be a user as JSON: %w", workspace.OwnerAnnotation, err)
	}
	parent, err := a.clusters.Get(r.Reader, r.Cluster)
	if err == nil && parent != nil && parent.Path.Depth() >= logicalcluster.MaxDepth {
		return r.Forbid("the tree would be too deep: a path has at most %d segments", logicalcluster.MaxDepth)
	}
	return err
}
