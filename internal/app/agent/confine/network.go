package confine

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

func (r *review) service(service *corev1.Service) {
	spec := &service.Spec
	choosesPort := spec.HealthCheckNodePort != 0 || slices.ContainsFunc(spec.Ports, func(p corev1.ServicePort) bool {
		return p.NodePort != 0
	})
	r.need(r.NodePorts || spec.Type != corev1.ServiceTypeNodePort && !choosesPort, "nodePorts", "a node port")
	r.need(r.ExternalNames || spec.Type != corev1.ServiceTypeExternalName, "externalNames", "an external name")
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		r.need(r.LoadBalancers, "loadBalancers", "a load balancer")
		r.exposed(service.Annotations)
	}
	for _, text := range append(spec.ExternalIPs, spec.LoadBalancerIP) {
		r.need(text == "" || inAny(text, r.ExternalIPs), "externalIPs", "the external IP %.50q", text)
	}
}

func inAny(text string, ranges []string) bool {
	address, errAddress := netip.ParseAddr(text)
	return errAddress == nil && slices.ContainsFunc(ranges, func(cidr string) bool {
		prefix, err := netip.ParsePrefix(cidr)
		return err == nil && prefix.Contains(address)
	})
}

func (r *review) ingress(ingress *networkingv1.Ingress) {
	hosts := sets.New[string]()
	for _, rule := range ingress.Spec.Rules {
		hosts.Insert(rule.Host)
	}
	for _, tls := range ingress.Spec.TLS {
		hosts.Insert(tls.Hosts...)
	}
	if ingress.Spec.DefaultBackend != nil {
		hosts.Insert("")
	}
	for _, host := range sets.List(hosts) {
		allowed := slices.ContainsFunc(r.IngressHosts, func(pattern string) bool { return r.hostMatches(pattern, host) })
		if host == "" {
			r.need(allowed, "ingressHosts", "a default backend, or a rule without a host,")
		} else {
			r.need(allowed, "ingressHosts", "the host %.253q", host)
		}
	}
	r.exposed(ingress.Annotations)
}

// hostMatches allows a wildcard host only in a domain that is the tenant's alone.
func (r *review) hostMatches(pattern, host string) bool {
	own := strings.ReplaceAll(pattern, "{workspace}", r.workspace)
	domain, isWildcard := strings.CutPrefix(own, "*.")
	if !isWildcard {
		return pattern == "*" || host == own && host != ""
	}
	return strings.HasSuffix(host, "."+domain) && (own != pattern || !strings.HasPrefix(host, "*"))
}

// bookkeeping starts the annotations that deployment tools leave.
var bookkeeping = []string{
	"kubectl.kubernetes.io/", "meta.helm.sh/", "helm.sh/", "argocd.argoproj.io/", "kustomize.toolkit.fluxcd.io/", "config.kubernetes.io/",
	"config.k8s.io/",
}

// exposed refuses an annotation that would stay behind, since it may be what keeps the world out.
func (r *review) exposed(annotations map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		domain, _, hasDomain := strings.Cut(key, "/")
		harmless := !hasDomain || strings.HasSuffix("."+domain, ".kcp.io") || hasPrefix(key, bookkeeping...)
		r.need(harmless || r.travels(key), "annotations", "the annotation %s", key)
	}
}
