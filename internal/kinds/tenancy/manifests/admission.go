package manifests

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// maxManifestBytes bounds what one type puts in each of its workspaces.
const maxManifestBytes = 128 << 10

type typeRequest = admissionchain.Request[tenancy.WorkspaceType]

// Validate checks a type's manifests as if they were created in its own workspace, by its author.
func (m *Manifests) Validate(r *typeRequest) error {
	var before tenancy.WorkspaceTypeSpec
	if r.Old != nil {
		before = r.Old.Spec
	}
	spec, path := &r.New.Spec, field.NewPath("spec", "manifests")
	unchanged := slices.EqualFunc(before.Manifests, spec.Manifests, sameManifest)
	if (workspacetype.ID{Cluster: r.Cluster, Name: r.New.Name}).IsDefault() && !workspace.IsServerAdmin(r) &&
		(!unchanged || !equality.Semantic.DeepEqual(before.Extend, spec.Extend)) {
		return r.Forbid("the manifests and bases of a default type reach every tenant: only %s and %s can change them",
			userinfo.Masters, userinfo.Admins)
	}
	if unchanged {
		return nil
	}
	size := 0
	for _, raw := range spec.Manifests {
		size += len(raw.Raw)
	}
	if size > maxManifestBytes {
		return workspace.Invalid(r, field.TooLong(path, "", maxManifestBytes))
	}
	seen := map[object.Ref]bool{}
	for i, raw := range spec.Manifests {
		one, err := m.decode(raw)
		if err != nil {
			return workspace.Invalid(r, field.Invalid(path.Index(i), field.OmitValueType{}, err.Error()))
		}
		ref := one.ref(r.Cluster)
		if seen[ref] {
			return workspace.Invalid(r, field.Duplicate(path.Index(i), ref.String()))
		}
		seen[ref] = true
		if slices.ContainsFunc(before.Manifests, func(old runtime.RawExtension) bool { return sameManifest(old, raw) }) {
			continue
		}
		if err := m.authorize(r, one); err != nil {
			return err
		}
		if errs := m.check(r.Context(), one); len(errs) > 0 {
			for _, fault := range errs {
				fault.Field = path.Index(i).String() + "." + fault.Field
			}
			return workspace.Invalid(r, errs...)
		}
	}
	return nil
}

// authorize demands escalate or bind for RBAC, since the rights held here say nothing of what a role's name means elsewhere.
func (m *Manifests) authorize(r *typeRequest, one *manifest) error {
	resource := one.writer.Resource
	needed := [][2]string{{"create", resource.Name}, {"update", resource.Name}}
	switch one.Object.(type) {
	case *rbacv1.Role, *rbacv1.ClusterRole:
		needed = append(needed, [2]string{"escalate", resource.Name})
	case *rbacv1.RoleBinding, *rbacv1.ClusterRoleBinding:
		needed = append(needed, [2]string{"bind", "clusterroles"})
	}
	for _, right := range needed {
		// Roles alone decide: a virtual workspace's grants end with it.
		allowed, err := m.deps.Granted(r.Context(), r.Cluster, authorizer.AttributesRecord{
			User: r.GetUserInfo(), ResourceRequest: true, Verb: right[0], APIGroup: resource.Group, APIVersion: "v1", Resource: right[1],
		})
		if err != nil {
			return err
		}
		if !allowed {
			return r.Forbid("spec.manifests: carrying %s takes the verb %s on all %s of this workspace", resource, right[0], right[1])
		}
	}
	return nil
}

func (m *Manifests) check(ctx context.Context, one *manifest) (errs field.ErrorList) {
	const maxName = 253
	path, name := field.NewPath("metadata"), one.GetName()
	given := one.Object.(metav1.ObjectMetaAccessor).GetObjectMeta().(*metav1.ObjectMeta)
	if !equality.Semantic.DeepEqual(*given, metav1.ObjectMeta{
		Name: name, Namespace: given.Namespace, Labels: given.Labels, Annotations: given.Annotations,
	}) {
		errs = append(errs, field.Forbidden(path, "may have only a name, a namespace, labels and annotations"))
	}
	for _, keys := range []map[string]string{given.Labels, given.Annotations} {
		for key := range keys {
			if admissionchain.Reserved(key) || key == core.PathAnnotation || key == core.ClusterAnnotation {
				errs = append(errs, field.Forbidden(path, key+" is reserved for the server"))
			}
		}
	}
	_, bindsAcross := one.Object.(*rbacv1.ClusterRoleBinding)
	switch problems := content.IsPathSegmentName(name); {
	case len(name) > maxName:
		errs = append(errs, field.TooLong(path.Child("name"), "", maxName))
	case len(problems) > 0:
		errs = append(errs, field.Invalid(path.Child("name"), name, problems[0]))
	case (bindsAcross && name == "workspace-admin") ||
		(one.writer.Resource == m.deps.Core.ConfigMaps.Resource && name == "kube-root-ca.crt"):
		errs = append(errs, field.Invalid(path.Child("name"), name, "the server makes this object"))
	}
	ctx = request.WithNamespace(ctx, given.Namespace)
	one.writer.Strategy.PrepareForCreate(ctx, one.Object)
	return append(errs, one.writer.Strategy.Validate(ctx, one.Object)...)
}
