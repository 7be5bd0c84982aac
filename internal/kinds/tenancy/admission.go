package tenancy

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/warning"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type workspaceRequest = admissionchain.Request[tenancy.Workspace]

// placementAnnotations record what the server decided. Not even masters can set them.
var placementAnnotations = []string{idAnnotation, shardAnnotation, shardHashAnnotation, lineageAnnotation, madeByAdminAnnotation}

// passedOnAnnotations go to the LogicalCluster when that is made, and never again.
var passedOnAnnotations = []string{ownerAnnotation, directory.RequiredGroupsAnnotation}

func (t *Tree) installWorkspaces() {
	kinds.SetStorageHooks(t.env.Registry, t.workspaces, object.Hooks[tenancy.Workspace]{
		OnWrite: t.onWorkspaceWrite, OnDelete: t.onWorkspaceDelete,
	})
	kinds.SetAdmissionHooks(t.env.Registry, t.workspaces, admissionchain.Hooks[tenancy.Workspace]{
		Mutate: t.completeWorkspace, Validate: t.admitWorkspace, Finalizers: []string{workspaceFinalizer},
		Replaced: append([]string{ownerAnnotation, directory.RequiredGroupsAnnotation, phaseLabel}, placementAnnotations...),
	})
}

// requireAdmin keeps the admins of single workspaces from writing a status that the server reports.
func requireAdmin(a admission.Attributes) error {
	if who := a.GetUserInfo(); userinfo.IsSystem(who) || userinfo.In(who, userinfo.Admins) {
		return nil
	}
	return admission.NewForbidden(a, errors.New("the status belongs to the server"))
}

// completeWorkspace gives a new Workspace its owner, its required groups and its type.
func (t *Tree) completeWorkspace(r *workspaceRequest) error {
	ws := r.New
	if r.Old != nil {
		object.KeepAnnotations(r.Old, ws, placementAnnotations...)
		for _, key := range passedOnAnnotations {
			if _, set := ws.Annotations[key]; !set && idOf(r.Old) != "" {
				object.KeepAnnotations(r.Old, ws, key)
			}
		}
		keepCompletedSpec(&r.Old.Spec, &ws.Spec)
		return nil
	}
	object.KeepAnnotations(nil, ws, placementAnnotations...)
	parent, err := t.clusters.Get(r.Reader, r.Cluster)
	if err != nil {
		return err
	}
	if parent == nil {
		return r.Forbid("the parent workspace does not exist")
	}
	master := userinfo.In(r.GetUserInfo(), userinfo.Masters)
	if _, forAnother := ws.Annotations[ownerAnnotation]; master && forAnother {
		object.Annotate(ws, madeByAdminAnnotation, "true")
	}
	if !master {
		if groups, set := ws.Annotations[directory.RequiredGroupsAnnotation]; set && groups != parent.RequiredGroups {
			warning.AddWarning(r.Context(), "", "the annotation "+directory.RequiredGroupsAnnotation+
				" was ignored: only "+userinfo.Masters+" can set it on a Workspace")
		}
		object.Annotate(ws, ownerAnnotation, encodeOwner(userInfo(r.GetUserInfo())))
		delete(ws.Annotations, directory.RequiredGroupsAnnotation)
	}
	if _, own := ws.Annotations[directory.RequiredGroupsAnnotation]; !own && parent.RequiredGroups != "" {
		object.Annotate(ws, directory.RequiredGroupsAnnotation, parent.RequiredGroups)
	}
	if ws.Spec.Type != nil && ws.Spec.Type.Name == "" {
		return nil // the schema refuses it
	}
	err = t.completeType(r, parent)
	if refusal, ok := errors.AsType[typeError](err); ok {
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

func (t *Tree) completeType(r *workspaceRequest, parent *directory.Info) error {
	ws := r.New
	above, err := t.lineageOf(r, parent)
	if err != nil {
		return err
	}
	if ws.Spec.Type == nil {
		ws.Spec.Type = new(inRoot(universalType))
		if child := above.own().Spec.DefaultChildWorkspaceType; child != nil {
			*ws.Spec.Type = *child
		}
	}
	types, err := t.resolve(r.Reader, parent, *ws.Spec.Type, func(id typeID) (bool, error) {
		return t.env.Granted(r.Context(), id.cluster, typeAttributes(r.GetUserInfo(), "use", id.name))
	})
	if err != nil {
		return err
	}
	if ws.Spec.Type.Path == "" {
		ws.Spec.Type.Path = string(types.own().home.Path)
	}
	object.Annotate(ws, lineageAnnotation, types.pinned())
	for key, value := range types.own().Spec.AdditionalWorkspaceLabels {
		if _, set := ws.Labels[key]; !set {
			object.Label(ws, key, value)
		}
	}
	return t.checkPlace(r.Reader, above, types)
}

// lineageOf returns the present lineage of the type that a workspace was made with.
func (t *Tree) lineageOf(r *workspaceRequest, workspace *directory.Info) (lineage, error) {
	ids, err := t.lineages.Get(r.Reader, t.clusters.Key(workspace.ID))
	if err != nil {
		return nil, err
	}
	own := typeID{logicalcluster.Root, universalType}
	if len(ids) > 0 {
		own = ids[len(ids)-1]
	}
	types, err := t.resolve(r.Reader, workspace, tenancy.WorkspaceTypeReference{Name: own.name, Path: string(own.cluster)}, anyone)
	if _, refused := errors.AsType[typeError](err); refused {
		// The cause could tell of workspaces that the caller cannot see.
		return nil, typeErrorf("the type of the parent workspace, %q, has been deleted, or extends one that cannot be used",
			t.describeType(r.Reader, own))
	}
	return types, err
}

func typeAttributes(who user.Info, verb, name string) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: who, Verb: verb, ResourceRequest: true, Name: name,
		APIGroup: tenancy.SchemeGroupVersion.Group, APIVersion: tenancy.SchemeGroupVersion.Version, Resource: "workspacetypes",
	}
}

func (t *Tree) admitWorkspace(r *workspaceRequest) error {
	if r.New == nil {
		return nil
	}
	if r.GetSubresource() != "" {
		return requireAdmin(r.Attributes)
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
		if errs := metavalidation.ValidateLabelSelector(spec.Location.Selector,
			metavalidation.LabelSelectorValidationOptions{}, path); len(errs) > 0 {
			return invalid(r, errs...)
		}
	}
	if err := refuseOrders(r); err != nil {
		return err
	}
	switch {
	case r.Old == nil:
		return t.admitNewWorkspace(r)
	case !equality.Semantic.DeepEqual(spec.Type, before.Type):
		return invalid(r, field.Invalid(field.NewPath("spec", "type"), spec.Type, "type is immutable"))
	case spec.Cluster != before.Cluster:
		return invalid(r, field.Invalid(field.NewPath("spec", "cluster"), spec.Cluster, "cluster is immutable"))
	case spec.URL == "" && before.URL != "":
		return invalid(r, field.Required(field.NewPath("spec", "URL"), "URL cannot be unset"))
	case spec.URL != before.URL:
		return invalid(r, field.Forbidden(field.NewPath("spec", "URL"), "follows from the externalURL of the workspace's Shard"))
	case idOf(r.Old) != "":
		return admitScheduled(r)
	}
	return nil
}

// admitScheduled refuses changes to what has only had an effect when the workspace was made.
func admitScheduled(r *workspaceRequest) error {
	old, next := r.Old, r.New
	if !equality.Semantic.DeepEqual(selectorOf(old), selectorOf(next)) {
		return invalid(r, field.Forbidden(field.NewPath("spec", "location"), fmt.Sprintf(
			"is immutable once a shard has been chosen: the workspace is on %q, and cannot be moved", old.Annotations[shardAnnotation])))
	}
	if key := directory.RequiredGroupsAnnotation; next.Annotations[key] != old.Annotations[key] {
		return r.Forbid("the annotation %s counts only on a new Workspace: change it on the workspace's own LogicalCluster", key)
	}
	was, errOld := decodeOwner(old.Annotations)
	is, errNew := decodeOwner(next.Annotations)
	if errOld == nil && (errNew != nil || (is != nil && (was == nil || is.Username != was.Username))) {
		return r.Forbid("the annotation %s counts only on a new Workspace: change the binding workspace-admin inside it", ownerAnnotation)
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

// refuseOrders catches an admin's annotation that was meant for the LogicalCluster.
func refuseOrders(r *workspaceRequest) error {
	for key, value := range r.New.Annotations {
		isOrder := key == directory.TenantAnnotation || strings.HasPrefix(key, directory.LimitPrefix)
		if isOrder && (r.Old == nil || r.Old.Annotations[key] != value) {
			return r.Forbid("the annotation %s counts only on the workspace's own LogicalCluster", key)
		}
	}
	return nil
}

func (t *Tree) admitNewWorkspace(r *workspaceRequest) error {
	ws := r.New
	if err := checkSegment(r, ws.Name); err != nil {
		return err
	}
	if ws.Annotations[lineageAnnotation] == "" {
		return invalid(r, field.Required(field.NewPath("spec", "type", "name"), ""))
	}
	if id := logicalcluster.ID(ws.Spec.Cluster); id != "" && !id.IsGenerated() {
		return invalid(r, field.Invalid(field.NewPath("spec", "cluster"), id, "must have 16 lower-case letters and digits"))
	}
	if _, err := decodeOwner(ws.Annotations); err != nil {
		return r.Forbid("the annotation %s must be a user as JSON: %w", ownerAnnotation, err)
	}
	parent, err := t.clusters.Get(r.Reader, r.Cluster)
	if err == nil && parent != nil && parent.Path.Depth() >= logicalcluster.MaxDepth {
		return r.Forbid("the tree would be too deep: a path has at most %d segments", logicalcluster.MaxDepth)
	}
	return err
}

func userInfo(who user.Info) *core.UserInfo {
	return &core.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: who.GetExtra()}
}

func asUser(owner *core.UserInfo) user.Info {
	return &user.DefaultInfo{Name: owner.Username, UID: owner.UID, Groups: owner.Groups, Extra: owner.Extra}
}

func encodeOwner(owner *core.UserInfo) string {
	encoded, _ := json.Marshal(owner) //nolint:errchkjson // It holds only text.
	return string(encoded)
}

// decodeOwner returns nil for a workspace that has no owner.
func decodeOwner(annotations map[string]string) (*core.UserInfo, error) {
	text, has := annotations[ownerAnnotation]
	if !has {
		return nil, nil
	}
	owner := &core.UserInfo{}
	if err := json.Unmarshal([]byte(text), owner); err != nil {
		return nil, err
	}
	if owner.Username == "" {
		return nil, errors.New("it has no username")
	}
	return owner, nil
}
