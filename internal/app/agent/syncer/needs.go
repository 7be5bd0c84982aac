package syncer

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
)

var (
	toRead = []string{"get", "list", "watch"}
	toCopy = []string{"get", "list", "watch", "create", "patch", "delete"}
)

// Claims returns what the export must ask of consumers for this kind. For what the agent makes itself, it asks for nothing else.
func (k *Kind) Claims(agent string) []apis.PermissionClaim {
	all := &apis.PermissionClaimSelector{MatchAll: true}
	own := &apis.PermissionClaimSelector{LabelSelector: metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.AgentLabel: agent}}}
	claim := func(resource schema.GroupVersionResource, selector *apis.PermissionClaimSelector, verbs ...string) apis.PermissionClaim {
		return apis.PermissionClaim{
			Group: resource.Group, Resource: resource.Resource, Verbs: slices.Clone(verbs), DefaultSelector: selector,
		}
	}
	claims := []apis.PermissionClaim{claim(events, own, "get", "create")}
	if k.Rules.NeedsPaths {
		claims = append(claims, claim(logicalClusters, all, "get"))
	}
	if !k.Rules.Namespaces.Empty() {
		claims = append(claims, claim(namespaces, all, toRead...))
	}
	for _, rule := range k.Rules.Related {
		related := claim(rule.Resources[v1alpha1.Workspace], own, toCopy...)
		if rule.Origin == v1alpha1.Workspace {
			related = claim(rule.Resources[v1alpha1.Workspace], all, toRead...)
			if rule.Namespaces != nil && rule.Namespaces.Lists {
				claims = append(claims, claim(namespaces, all, toRead...))
			}
		}
		related.IdentityHash = rule.IdentityHash
		claims = append(claims, related)
	}
	return claims
}

// Needs returns the rights that the kind takes in the service cluster.
func (k *Kind) Needs() []rights.Need {
	if k.isNamespaces() { // the manifest has the rights to those themselves
		return []rights.Need{
			{Resource: confine.NetworkPolicies.GroupResource(), Verbs: toCopy},
			{Resource: confine.ResourceQuotas.GroupResource(), Verbs: toCopy},
			{Resource: stock.Claims, Verbs: toRead}, {Resource: stock.Pods, Verbs: toRead},
			{Resource: events.GroupResource(), Verbs: toRead},
		}
	}
	needs := []rights.Need{{Resource: k.Source.Resource.GroupResource(), Verbs: toCopy}}
	for _, rule := range k.Rules.Related {
		resource := rule.Resources[v1alpha1.Service]
		need := rights.Need{Resource: resource.GroupResource(), Verbs: toRead}
		if rule.Origin == v1alpha1.Workspace {
			need.Verbs = toCopy
			if rule.SyncStatus && k.Related[resource].HasStatus {
				needs = append(needs, rights.Need{Resource: need.Resource, Subresource: "status", Verbs: []string{"patch"}})
			}
		}
		needs = append(needs, need)
	}
	return needs
}

func (k *Kind) usesSecrets() bool {
	return slices.ContainsFunc(k.Rules.Related, func(rule *rules.Related) bool { return rule.Resources[v1alpha1.Service] == secrets })
}

// Check returns a Problem for a related resource whose rule does not fit the scopes of the kinds.
func (k *Kind) Check() error {
	for _, rule := range k.Rules.Related {
		if k.Related[rule.Resources[v1alpha1.Service]].Namespaced && rule.Namespaces == nil &&
			(!k.Source.Namespaced || !k.Exported.Namespaced) {
			return fault.Problemf("InvalidRule",
				"the related resource %s needs object.namespace, since the published kind is cluster-scoped on one side", rule.Identifier)
		}
	}
	return nil
}

// mayRunTenantsPods reports whether it can be the tenant, and not an operator, who writes the spec of a pod.
func (k *Kind) mayRunTenantsPods() bool {
	return k.BuiltIn || slices.ContainsFunc(k.Rules.Related, func(rule *rules.Related) bool {
		resource := rule.Resources[v1alpha1.Service]
		return rule.Origin == v1alpha1.Workspace && (resource.Group == "apps" || resource.Group == "batch" ||
			resource.Resource == "pods" || resource.Resource == "replicationcontrollers")
	})
}
