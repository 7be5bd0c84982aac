package roles

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// defaults is the policy that the server gives one cluster.
type defaults struct {
	roles    []*rbacv1.ClusterRole
	bindings []*rbacv1.ClusterRoleBinding
}

const (
	clusterAdminRole = "cluster-admin"
	accessRole       = "system:kcp:workspace:access"
	readerRole       = "system:kcp:tenancy:reader"
	// homeCreatorsBinding follows a flag, so it also loses subjects.
	homeCreatorsBinding = "system:kcp:configured-group:home-clusterworkspace-create"

	read   = "get list watch"
	modify = "create delete deletecollection patch update"
	manage = "create delete deletecollection get list patch update watch"
)

var (
	allRights = []rbacv1.PolicyRule{rule("*", "*", "*"), urlRule("*", "*")}
	access    = urlRule("access", "/")
)

// SharedRoleNames names the ClusterRoles that every workspace can bind, though none lists them.
func SharedRoleNames() (names []string) {
	for _, role := range sharedPolicy().roles {
		names = append(names, role.Name)
	}
	return names
}

// sharedPolicy lies in system:admin, and applies in every workspace.
func sharedPolicy() *defaults {
	s := &defaults{}
	s.addKubernetesRoles()
	s.addUserRoles()

	s.bind("system:kcp:admin:cluster-admin", clusterAdminRole, userinfo.Admins)
	s.role(accessRole, access)
	s.role(readerRole, rule(read, "tenancy.kcp.io", "workspaces workspacetypes"), rule(read, "core.kcp.io", "logicalclusters"))
	s.role("system:kcp:metrics-reader", urlRule("get", "/metrics"))
	s.role("system:coppice:mounter", rule("mount", "mounts.coppice.dev", "clustermounts"))
	s.role("system:coppice:status-reader", urlRule("get", "/reports/status /reports/top"))
	// Terraform's provider lists the CRDs before it looks for a kind in OpenAPI, and gives up if it may not.
	s.role("system:coppice:terraform", access, rule("list", "apiextensions.k8s.io", "customresourcedefinitions"))
	s.roleFor(userinfo.Bootstrappers, userinfo.Bootstrappers, allRights...)
	workspaces := rule("delete get update", "tenancy.kcp.io", "workspaces workspaces/status")
	s.roleFor(userinfo.ClusterAdmins, userinfo.ClusterAdmins,
		rule("*", "core.kcp.io", "logicalclusters logicalclusters/status"), workspaces)
	s.roleFor(userinfo.ExternalClusterAdmins, userinfo.ExternalClusterAdmins, access, workspaces,
		rule("delete get update", "core.kcp.io", "logicalclusters logicalclusters/status"),
		rule("get", "", "secrets serviceaccounts"),
		rule("create", "authorization.k8s.io", "subjectaccessreviews"),
		rule("get patch update", "apis.kcp.io", "apiexportendpointslices/status"))
	return s
}

func (s *defaults) addKubernetesRoles() {
	s.roleFor(userinfo.Masters, clusterAdminRole, allRights...)
	s.roleFor(user.AllAuthenticated, "system:discovery",
		urlRule("get", "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/"))
	s.roleFor(user.AllAuthenticated, "system:basic-user",
		rule("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
		rule("create", "authentication.k8s.io", "selfsubjectreviews"))
	s.role("system:public-info-viewer", urlRule("get", "/healthz /livez /readyz /version /version/"))
	s.bind("system:public-info-viewer", "system:public-info-viewer", user.AllAuthenticated, user.AllUnauthenticated)
	s.roleFor(user.MonitoringGroup, "system:monitoring", urlRule("get", "/healthz /livez /metrics /readyz"))
	s.role("system:auth-delegator", rule("create", "authentication.k8s.io", "tokenreviews"),
		rule("create", "authorization.k8s.io", "subjectaccessreviews"))
}

// addUserRoles adds view, edit and admin, each of which includes the one before.
func (s *defaults) addUserRoles() {
	var previous *rbacv1.ClusterRole
	add := func(name string, rules ...rbacv1.PolicyRule) {
		label := rbac.AggregateTo + name
		object.Label(s.role("system:aggregate-to-"+name, rules...), label, "true")
		if previous != nil {
			object.Label(previous, label, "true")
		}
		previous = s.role(name)
		previous.AggregationRule = &rbacv1.AggregationRule{
			ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{label: "true"}}},
		}
	}
	add("view", rule(read, "", "configmaps events namespaces namespaces/status resourcequotas resourcequotas/status serviceaccounts"),
		rule(read, "events.k8s.io", "events"))
	add("edit", rule(read, "", "secrets"), rule(modify, "", "configmaps events secrets serviceaccounts"),
		rule(modify, "events.k8s.io", "events"),
		rule("impersonate", "", "serviceaccounts"), rule("create", "", "serviceaccounts/token"),
		rule(manage, "coordination.k8s.io", "leases"))
	add("admin", rule("create", "authorization.k8s.io", "localsubjectaccessreviews"), rule(manage, rbacv1.GroupName, "rolebindings roles"))
}

// rootPolicy lets every user enter the root, and use its types and exports.
func rootPolicy(homeCreators []string) *defaults {
	const (
		prefix = "system:kcp:"
		// A maximal permission policy knows the users of an export's consumers by this prefix.
		consumer = "apis.kcp.io:binding:"
	)
	s := &defaults{}
	offer := func(group, name string, rules ...rbacv1.PolicyRule) {
		s.role(prefix+name, rules...)
		s.bind(prefix+"authenticated:"+name, prefix+name, group)
	}
	s.bind(prefix+"tenancy:authenticated:access", accessRole, user.AllAuthenticated)
	// Not the readerRole: the root's Workspaces are the names of the tenants.
	// The binding's name is that of one which had it, and so replaces that.
	s.role(prefix+"tenancy:type-reader", rule(read, "tenancy.kcp.io", "workspacetypes"), rule(read, "core.kcp.io", "logicalclusters"))
	s.bind(prefix+"authenticated:tenancy:reader", prefix+"tenancy:type-reader", user.AllAuthenticated)
	offer(user.AllAuthenticated, "universal-workspacetype-use",
		rule("use", "tenancy.kcp.io", "workspacetypes", "universal", "organization", "team"))
	offer(user.AllAuthenticated, "apiexport:tenancy:bind", rule("bind", "apis.kcp.io", "apiexports", "tenancy.kcp.io"))
	offer(user.AllAuthenticated, "apiexport:topology:bind", rule("bind", "apis.kcp.io", "apiexports", "topology.kcp.io"))
	offer(consumer+user.AllAuthenticated, "apiexport:tenancy:maximal-permission-policy",
		rule("*", "tenancy.kcp.io", "workspaces workspacetypes workspaceauthenticationconfigurations"),
		rule("*", "tenancy.kcp.io", "workspaces/proxy"),
		rule(read, "tenancy.kcp.io", "workspaces/status workspacetypes/status"))
	offer(consumer+user.AllAuthenticated, "apiexport:topology:maximal-permission-policy",
		rule("*", "topology.kcp.io", "partitions partitionsets"))
	offer(consumer+userinfo.Admins, "apiexport:kcp-admin:maximal-permission-policy", rule("*", "tenancy.kcp.io", "*"))
	s.role(prefix+"home-clusterworkspace-create", rule("create get", "tenancy.kcp.io", "workspaces", "~"))
	s.bind(homeCreatorsBinding, prefix+"home-clusterworkspace-create", homeCreators...)
	return s
}

// rule takes its verbs and resources as words.
func rule(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{
		Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources), ResourceNames: names,
	}
}

func urlRule(verb, urls string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: strings.Fields(urls)}
}

func (s *defaults) role(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{ObjectMeta: upstreamMeta(name), Rules: rules}
	s.roles = append(s.roles, role)
	return role
}

// roleFor adds a role, and a binding of the same name.
func (s *defaults) roleFor(group, name string, rules ...rbacv1.PolicyRule) {
	s.role(name, rules...)
	s.bind(name, name, group)
}

func (s *defaults) bind(name, role string, groups ...string) {
	binding := &rbacv1.ClusterRoleBinding{ObjectMeta: upstreamMeta(name), RoleRef: clusterRoleRef(role)}
	for _, group := range groups {
		binding.Subjects = append(binding.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group})
	}
	s.bindings = append(s.bindings, binding)
}

func clusterRoleRef(name string) rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: rbac.ClusterRoleKind, Name: name}
}

func upstreamMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}
