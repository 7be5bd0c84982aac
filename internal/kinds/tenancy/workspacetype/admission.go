package workspacetype

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

func (h *hooks) admit(r *admissionchain.Request[tenancy.WorkspaceType]) error {
	if r.New == nil {
		return nil
	}
	if r.GetSubresource() != "" {
		return workspace.RequireAdmin(r.Attributes)
	}
	name, spec := r.New.Name, &r.New.Spec
	if err := workspace.CheckName(r, name); err != nil {
		return err
	}
	if name == "system" || name == "any" {
		return workspace.Invalid(r, field.Invalid(field.NewPath("metadata", "name"), name, "is reserved"))
	}
	errs := metavalidation.ValidateLabels(spec.AdditionalWorkspaceLabels, field.NewPath("spec", "additionalWorkspaceLabels"))
	if len(errs) > 0 {
		return workspace.Invalid(r, errs...)
	}
	if name == Root && r.Cluster != logicalcluster.Root {
		return r.Forbid("a type named root can only be in the root workspace")
	}
	for key := range spec.AdditionalWorkspaceLabels {
		if admissionchain.Reserved(key) {
			return r.Forbid("spec.additionalWorkspaceLabels: the label %s is reserved for the server", key)
		}
	}
	if child := spec.DefaultChildWorkspaceType; child != nil && child.Path == "" {
		return r.Forbid("spec.defaultChildWorkspaceType.path must be set")
	}
	for path, limit := range map[string]*tenancy.WorkspaceTypeSelector{
		"limitAllowedChildren": spec.LimitAllowedChildren, "limitAllowedParents": spec.LimitAllowedParents,
	} {
		if limit != nil && slices.ContainsFunc(limit.Types, func(ref tenancy.WorkspaceTypeReference) bool { return ref.Path == "" }) {
			return r.Forbid("spec.%s.types[*].path must be set", path)
		}
	}
	if errs := checkControllerPermissions(r.Old, r.New); len(errs) > 0 {
		return workspace.Invalid(r, errs...)
	}
	if err := h.deps.ValidateManifests(r); err != nil {
		return err
	}
	return h.admitDefaultBindings(r)
}

// checkControllerPermissions refuses new rules that could allow nothing. Those of an initializer or terminator that
// has been turned off stay, and can be edited, for the workspaces that still have it.
func checkControllerPermissions(old, next *tenancy.WorkspaceType) (errs field.ErrorList) {
	before := &cmp.Or(old, &tenancy.WorkspaceType{}).Spec
	for _, kind := range workspace.WaitingPhases {
		rules, had, at := kind.Permissions(&next.Spec), kind.Permissions(before), field.NewPath("spec", kind.Controller+"Permissions")
		if len(rules) > 0 && len(had) == 0 && !kind.Enabled(&next.Spec) && !kind.Enabled(before) {
			errs = append(errs,
				field.Forbidden(at, "hold only for this type's own "+kind.Controller+", and spec."+kind.Controller+" is not true"))
		}
		for i, rule := range rules {
			complete := len(rule.Verbs) > 0 && (len(rule.NonResourceURLs) > 0 || (len(rule.APIGroups) > 0 && len(rule.Resources) > 0))
			if !complete && !equality.Semantic.DeepEqual(rules, had) {
				errs = append(errs, field.Invalid(at.Index(i), field.OmitValueType{}, "must have verbs, apiGroups and resources"))
			}
		}
	}
	return errs
}

// admitDefaultBindings asks the type's author for the right to bind, since the creators of its workspaces are not asked.
func (h *hooks) admitDefaultBindings(r *admissionchain.Request[tenancy.WorkspaceType]) error {
	for i, entry := range r.New.Spec.DefaultAPIBindings {
		if r.Old != nil && slices.Contains(r.Old.Spec.DefaultAPIBindings, entry) {
			continue
		}
		if problems := apivalidation.NameIsDNSSubdomain(entry.Export, false); len(problems) > 0 {
			return workspace.Invalid(r,
				field.Invalid(field.NewPath("spec", "defaultAPIBindings").Index(i).Child("export"), entry.Export, problems[0]))
		}
		_, allowed, err := h.deps.MayBind(r.Reader, r.GetUserInfo(), r.Cluster,
			apis.ExportReference{Path: entry.Path, Name: entry.Export})
		if err != nil {
			return err
		}
		if !allowed {
			return r.Forbid("no permission to bind to export %s:%s", cmp.Or(entry.Path, string(r.Cluster)), entry.Export)
		}
	}
	return nil
}
