package confine

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

const (
	// GuardName is that of a namespace's NetworkPolicy and of its ResourceQuota.
	GuardName = "coppice-tenant"
	// ReachesTenantsLabel is for the cluster's admin to put on the namespaces of Ingress controllers and of monitoring.
	ReachesTenantsLabel = "workload.kcp.io/reaches-tenants"

	podSecurityLabel = "pod-security.kubernetes.io/enforce"
)

// The resources of the guards.
var (
	NetworkPolicies = networkingv1.SchemeGroupVersion.WithResource("networkpolicies")
	ResourceQuotas  = corev1.SchemeGroupVersion.WithResource("resourcequotas")
)

// Namespace returns what the copy of a Namespace is to be, given the one that exists or nil. Nothing of the original travels.
// The level of Pod Security stays as the cluster's admin has set it.
func Namespace(existing *unstructured.Unstructured) *unstructured.Unstructured {
	level := "restricted"
	if existing != nil {
		level = cmp.Or(existing.GetLabels()[podSecurityLabel], level)
	}
	shaped := &unstructured.Unstructured{}
	shaped.SetLabels(map[string]string{podSecurityLabel: level})
	return shaped
}

// Guard is an object that each tenant's namespace has before its first copy.
type Guard struct {
	Resource schema.GroupVersionResource
	Kind     string
	Object   runtime.Object
}

// Guards returns those for the namespaces of one workspace.
func (t Terms) Guards(workspace string) []Guard {
	return []Guard{
		{NetworkPolicies, "NetworkPolicy", &networkingv1.NetworkPolicy{Spec: t.networkPolicy(workspace)}},
		{ResourceQuotas, "ResourceQuota", &corev1.ResourceQuota{Spec: corev1.ResourceQuotaSpec{Hard: t.Quota}}},
	}
}

// networkPolicy lets pods reach their own workspace's, the cluster's DNS and the internet.
func (t Terms) networkPolicy(workspace string) networkingv1.NetworkPolicySpec {
	type peers = []networkingv1.NetworkPolicyPeer
	labelled := func(key, value string) peers {
		return peers{{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}}}
	}
	internet := peers{
		{IPBlock: &networkingv1.IPBlock{
			CIDR: "0.0.0.0/0", Except: []string{"10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"},
		}},
		{IPBlock: &networkingv1.IPBlock{CIDR: "2000::/3"}},
	}
	own := labelled(v1alpha1.ClusterLabel, workspace)
	callers := slices.Concat(own, labelled(ReachesTenantsLabel, "true"))
	if t.Allow.NodePorts || t.Allow.LoadBalancers || len(t.Allow.ExternalIPs) > 0 {
		callers = append(callers, internet...)
	}
	dns := new(intstr.FromInt32(53))
	return networkingv1.NetworkPolicySpec{
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{From: callers}},
		Egress: []networkingv1.NetworkPolicyEgressRule{
			{To: slices.Concat(own, internet)},
			{
				To: labelled(corev1.LabelMetadataName, metav1.NamespaceSystem),
				Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP), Port: dns},
					{Protocol: new(corev1.ProtocolTCP), Port: dns}},
			},
		},
	}
}
