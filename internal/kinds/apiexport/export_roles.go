package apiexport

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// An export's roles are cut into one part for each resource, and a workspace has a part
// only while that resource comes from this export. So a role cannot reach anything else
// of the same name, and nothing is stored for a consumer.

const everything = "*"

var (
	// roleVerbs leave out such as impersonate and bind, which mean something for names that no kind has.
	roleVerbs = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
	readVerbs = roleVerbs[:3:3]
	// roleSubresources are all that a schema can have.
	roleSubresources = []string{"status", "scale"}
	userRoles        = []string{"view", "edit", "admin"}

	// defaultRoles leave the status to the provider.
	defaultRoles = []apis.ExportRole{
		{Name: "view", Rules: []rbacv1.PolicyRule{onAll(readVerbs, "*", "*/status", "*/scale")}},
		{Name: "edit", Rules: []rbacv1.PolicyRule{onAll(roleVerbs, "*", "*/scale"), onAll(readVerbs, "*/status")}},
	}
)

func onAll(verbs []string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{everything}, Resources: resources}
}

// RolesIn is a rbac.Supplier.
func (s *Source) RolesIn(r *kv.Reader, id logicalcluster.ID) (parts []*rbac.Supplied, _ error) {
	if !s.placement.Owns(id) {
		return nil, nil
	}
	info, err := s.clusters.Get(r, id)
	if err != nil || info == nil {
		return nil, err
	}
	byName := func(a, b schema.GroupResource) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Resource, b.Resource))
	}
	var (
		last      string
		published *loadedExport
	)
	for _, resource := range slices.SortedFunc(maps.Keys(info.Owners), byName) {
		name := info.Owners[resource].Binding
		if name == "" || s.builtIns.BuiltInNamed(resource) != nil {
			continue
		}
		if name != last {
			if published, err = s.exportOf(r, id, name); err != nil {
				return nil, err
			}
			last = name
		}
		if published != nil {
			parts = append(parts, published.roles[resource]...)
		}
	}
	return parts, nil
}

// exportOf returns nil if the binding, or its published export, is gone.
func (s *Source) exportOf(r *kv.Reader, id logicalcluster.ID, name string) (*loadedExport, error) {
	binding, err := s.binding(r, id, name)
	if err != nil || binding == nil {
		return nil, err
	}
	return s.published.Get(r, binding.pin.key())
}

// rolesOn returns the parts of an export's roles that concern one of its resources, and about their size in memory.
func rolesOn(resource schema.GroupResource, export string, roles []apis.ExportRole) (parts []*rbac.Supplied, size int) {
	// The kinds of kcp.io hand out workspaces and credentials, so nobody gets them by default.
	if !strings.HasSuffix("."+resource.Group, ".kcp.io") {
		for _, role := range defaultRoles {
			if !slices.ContainsFunc(roles, func(own apis.ExportRole) bool { return own.Name == role.Name }) {
				roles = append(slices.Clip(roles), role)
			}
		}
	}
	const partBytes, ruleBytes = 512, 384
	for _, role := range roles {
		part := &rbac.Supplied{Name: "apiexport:" + export + ":" + role.Name}
		if slices.Contains(userRoles, role.Name) {
			part.Labels = labels.Set{rbac.AggregateTo + role.Name: "true"}
		}
		for _, rule := range role.Rules {
			if narrowed := narrow(rule, resource); len(narrowed.Resources) > 0 && len(narrowed.Verbs) > 0 {
				part.Rules = append(part.Rules, narrowed)
			}
		}
		parts, size = append(parts, part), size+partBytes+ruleBytes*len(part.Rules)
	}
	return parts, size
}

// narrow returns what a rule says of one resource, with no wildcard left.
func narrow(rule rbacv1.PolicyRule, resource schema.GroupResource) rbacv1.PolicyRule {
	narrowed := rbacv1.PolicyRule{APIGroups: []string{resource.Group}, ResourceNames: rule.ResourceNames}
	if !slices.Contains(rule.APIGroups, resource.Group) && !slices.Contains(rule.APIGroups, everything) {
		return narrowed
	}
	for _, verb := range roleVerbs {
		if Verbs(rule.Verbs).Allow(verb) {
			narrowed.Verbs = append(narrowed.Verbs, verb)
		}
	}
	for _, suffix := range []string{"", "/status", "/scale"} {
		if slices.Contains(rule.Resources, resource.Resource+suffix) || slices.Contains(rule.Resources, everything+suffix) {
			narrowed.Resources = append(narrowed.Resources, resource.Resource+suffix)
		}
	}
	return narrowed
}

// checkRoles refuses whatever narrow would leave out.
func checkRoles(spec *apis.APIExportSpec) (errs field.ErrorList) {
	for i, role := range spec.Roles {
		for j, rule := range role.Rules {
			errs = append(errs, checkRule(rule, spec.Resources, field.NewPath("spec", "roles").Index(i).Child("rules").Index(j))...)
		}
	}
	return errs
}

func checkRule(rule rbacv1.PolicyRule, offered []apis.ResourceSchema, at *field.Path) (errs field.ErrorList) {
	if len(rule.NonResourceURLs) > 0 || len(rule.APIGroups) == 0 || len(rule.Resources) == 0 || len(rule.Verbs) == 0 {
		return field.ErrorList{field.Invalid(at, field.OmitValueType{}, "must have apiGroups, resources and verbs, and no nonResourceURLs")}
	}
	for i, verb := range rule.Verbs {
		if verb != everything && !slices.Contains(roleVerbs, verb) {
			errs = append(errs, field.NotSupported(at.Child("verbs").Index(i), verb, roleVerbs))
		}
	}
	inGroup := func(group string, resource apis.ResourceSchema) bool {
		return group == everything || group == resource.Group
	}
	for i, group := range rule.APIGroups {
		if !slices.ContainsFunc(offered, func(resource apis.ResourceSchema) bool { return inGroup(group, resource) }) {
			errs = append(errs, field.Invalid(at.Child("apiGroups").Index(i), group, "the export offers nothing in this group"))
		}
	}
	for i, name := range rule.Resources {
		plural, subresource, below := strings.Cut(name, "/")
		known := slices.ContainsFunc(offered, func(resource apis.ResourceSchema) bool {
			return (plural == everything || plural == resource.Name) &&
				slices.ContainsFunc(rule.APIGroups, func(group string) bool { return inGroup(group, resource) })
		})
		if !known || (below && !slices.Contains(roleSubresources, subresource)) {
			errs = append(errs, field.Invalid(at.Child("resources").Index(i), name,
				"must be one of the export's own resources, or its status or scale"))
		}
	}
	return errs
}
