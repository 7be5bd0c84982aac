package tenancy

import (
	"cmp"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (t *Tree) installTypes() {
	t.typeView = object.Projection(t.types, func(found *tenancy.WorkspaceType) (*tenancy.WorkspaceType, error) { return found, nil })
	t.types.SetRules(object.Hooks[tenancy.WorkspaceType]{OnWrite: t.onTypeWrite})
	admissionchain.SetHooks(t.env.Admission, t.types, admissionchain.Hooks[tenancy.WorkspaceType]{HasPath: true, Validate: t.admitType})
	t.env.Objects.AddObserver(t.observeType)
	t.env.Copies.AddObserver(t.observeType)

	types, homes := t.env.Copies.Kind(typeUnitKind, t.types.Resource), t.env.Copies.Kind(directory.SetKind)
	types.Named, types.Permanent = true, func(unit replication.Set) bool { return typeID{unit.Cluster, unit.Name}.isStock() }
	types.Users = append(types.Users, func(unit replication.Set) kv.Prefix { return members(typeID{unit.Cluster, unit.Name}) })
	homes.Users = append(homes.Users, func(unit replication.Set) kv.Prefix { return membersIn(unit.Cluster) })
}

func (t *Tree) onTypeWrite(tx *kv.Tx, id logicalcluster.ID, _, next *tenancy.WorkspaceType) error {
	shards, err := t.joinedShards(&tx.Reader)
	if err != nil {
		return err
	}
	next.Status.VirtualWorkspaces = nil
	for _, shard := range shards {
		for _, kind := range hookKinds {
			next.Status.VirtualWorkspaces = append(next.Status.VirtualWorkspaces, tenancy.VirtualWorkspace{
				Type: kind.name, URL: shard.Spec.VirtualWorkspaceURL + "/services/" + kind.service() + "/" + typeID{id, next.Name}.String(),
			})
		}
	}
	next.Status.Conditions.MarkTrue("VirtualWorkspaceURLsReady")
	next.Status.Conditions.MarkTrue("Ready")
	return nil
}

// observeType carries a change of the bindings that a type maintains to this shard's workspaces.
func (t *Tree) observeType(tx *kv.Tx, ref object.Ref, storedOld, storedNext *object.Stored) error {
	if ref.Resource != t.types.Resource {
		return nil
	}
	old, errOld := t.types.Open(storedOld)
	next, errNext := t.types.Open(storedNext)
	if maintains(next) && (!maintains(old) || !slices.Equal(old.Spec.DefaultAPIBindings, next.Spec.DefaultAPIBindings)) {
		t.spreading.Add(tx, string(ref.Cluster), ref.Name)
	}
	return errors.Join(errOld, errNext)
}

func invalid(a admission.Attributes, errs ...*field.Error) error {
	return apierrors.NewInvalid(a.GetKind().GroupKind(), a.GetName(), errs)
}

// checkSegment refuses a name that cannot be part of a path.
func checkSegment(a admission.Attributes, name string) error {
	if logicalcluster.ValidName(name) {
		return nil
	}
	return invalid(a, field.Invalid(field.NewPath("metadata", "name"), name,
		"must have at most 63 lower-case letters, digits and hyphens, and start and end with a letter or digit"))
}

func (t *Tree) admitType(r *admissionchain.Request[tenancy.WorkspaceType]) error {
	if r.New == nil {
		return nil
	}
	if r.GetSubresource() != "" {
		return requireAdmin(r.Attributes)
	}
	name, spec := r.New.Name, &r.New.Spec
	if err := checkSegment(r, name); err != nil {
		return err
	}
	if name == "system" || name == "any" {
		return invalid(r, field.Invalid(field.NewPath("metadata", "name"), name, "is reserved"))
	}
	if errs := metavalidation.ValidateLabels(spec.AdditionalWorkspaceLabels,
		field.NewPath("spec", "additionalWorkspaceLabels")); len(errs) > 0 {
		return invalid(r, errs...)
	}
	if name == rootType && r.Cluster != logicalcluster.Root {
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
	if errs := checkHookPermissions(r.Old, r.New); len(errs) > 0 {
		return invalid(r, errs...)
	}
	if err := t.manifests.admitManifests(r); err != nil {
		return err
	}
	return t.admitDefaultBindings(r)
}

// checkHookPermissions refuses new rules that could allow nothing. Those of a hook that
// has been turned off stay, and can be edited, for the workspaces that still have it.
func checkHookPermissions(old, next *tenancy.WorkspaceType) (errs field.ErrorList) {
	before := &cmp.Or(old, &tenancy.WorkspaceType{}).Spec
	for _, kind := range hookKinds {
		rules, had, at := kind.permissions(&next.Spec), kind.permissions(before), field.NewPath("spec", kind.hook+"Permissions")
		if len(rules) > 0 && len(had) == 0 && !kind.enabled(&next.Spec) && !kind.enabled(before) {
			errs = append(errs, field.Forbidden(at, "hold only for this type's own "+kind.hook+", and spec."+kind.hook+" is not true"))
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
func (t *Tree) admitDefaultBindings(r *admissionchain.Request[tenancy.WorkspaceType]) error {
	for i, entry := range r.New.Spec.DefaultAPIBindings {
		if r.Old != nil && slices.Contains(r.Old.Spec.DefaultAPIBindings, entry) {
			continue
		}
		if problems := apivalidation.NameIsDNSSubdomain(entry.Export, false); len(problems) > 0 {
			return invalid(r,
				field.Invalid(field.NewPath("spec", "defaultAPIBindings").Index(i).Child("export"), entry.Export, problems[0]))
		}
		_, allowed, err := t.sharing.MayBind(r.Reader, r.GetUserInfo(), r.Cluster,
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
