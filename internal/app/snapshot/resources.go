package snapshot

import (
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The resources that need more than to be copied.
var (
	logicalClusters = parseResource("logicalclusters.core.kcp.io")
	workspaces      = parseResource("workspaces.tenancy.kcp.io")
	workspaceTypes  = parseResource("workspacetypes.tenancy.kcp.io")
	bindings        = parseResource("apibindings.apis.kcp.io")
	exports         = parseResource("apiexports.apis.kcp.io")
	cachedResources = parseResource("clustercachedresources.cache.kcp.io")
	schemas         = parseResource("apiresourceschemas.apis.kcp.io")
	secrets         = parseResource("secrets")
)

func parseResource(name string) metav1.GroupResource {
	return metav1.GroupResource(schema.ParseGroupResource(name))
}

// foundations are restored first, in this order. They refer to no other workspace.
var foundations = []metav1.GroupResource{
	parseResource("namespaces"), parseResource("serviceaccounts"), secrets,
	parseResource("customresourcedefinitions.apiextensions.k8s.io"), schemas, parseResource("apiconversions.apis.kcp.io"), exports,
}

// stage says when a resource is restored. Each is done in all workspaces before the next begins.
type stage int

const (
	// structure is the foundations, bindings, types and children.
	structure stage = iota
	// roles come before content, since a provider's maximal permission policy is made of them.
	roles
	content
	// rules are the workspace's own quotas and admission. Its objects may be older than they are.
	rules
	finish
)

func stageOf(resource metav1.GroupResource) stage {
	switch {
	case slices.Contains(foundations, resource), resource == bindings, resource == workspaceTypes, resource == workspaces:
		return structure
	case resource.Group == rbacv1.GroupName:
		return roles
	case resource.Group == admissionregistrationv1.GroupName, resource == parseResource("resourcequotas"):
		return rules
	case resource == logicalClusters:
		return finish
	}
	return content
}
