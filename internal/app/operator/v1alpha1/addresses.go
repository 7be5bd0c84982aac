package v1alpha1

import (
	"cmp"
	"net"
	"strconv"
	"strings"
)

// Port is where every pod listens, and the Services of shards too.
const Port = 6443

// WorkloadName is that of the Service and of the Deployment or StatefulSet.
func (r *RootShard) WorkloadName() string { return r.Name + "-kcp" }

// WorkloadName is that of the Service and of the Deployment or StatefulSet.
func (s *Shard) WorkloadName() string { return s.Name + "-shard-kcp" }

// WorkloadName is that of the Service and of the Deployment.
func (p *FrontProxy) WorkloadName() string { return p.Name + "-front-proxy" }

// URL reaches the shard directly.
func (r *RootShard) URL() string { return r.Spec.url(r.WorkloadName(), r.Namespace) }

// URL reaches the shard directly.
func (s *Shard) URL() string { return s.Spec.url(s.WorkloadName(), s.Namespace) }

func (s *ShardSettings) url(service, namespace string) string {
	return cmp.Or(strings.TrimSuffix(s.ShardBaseURL, "/"), External{Hostname: s.ServiceHost(service, namespace), Port: Port}.URL())
}

// ServiceHost returns the full name of a Service.
func (s *ShardSettings) ServiceHost(service, namespace string) string {
	return service + "." + namespace + ".svc." + cmp.Or(s.ClusterDomain, "cluster.local")
}

// Address returns the proxy's public address.
func (p *FrontProxy) Address(root *RootShard) External {
	switch {
	case p.Spec.External != nil:
		return *p.Spec.External
	case p.Spec.ExternalHostname == "":
		return root.Spec.External
	}
	host, text, _ := strings.Cut(p.Spec.ExternalHostname, ":")
	port, err := strconv.ParseInt(text, 10, 32)
	if err != nil { // the schema allows a number or nothing
		port = Port
	}
	return External{Hostname: host, Port: int32(port)}
}

// URL returns the address with its scheme.
func (e External) URL() string {
	return "https://" + net.JoinHostPort(e.Hostname, strconv.Itoa(int(e.Port)))
}

// The Secrets of an installation are named by the RootShard's name and one of these.
const (
	// ServingCASuffix ends the name of the authority of the serving certificates, and ServerCASuffix that of a copy without its key.
	ServingCASuffix = "-ca"
	ServerCASuffix  = "-server-ca"
	ClientCASuffix  = "-client-ca"
	MemberCASuffix  = "-member-ca"
	// OperatorSuffix ends the name of the operator's own client certificate.
	OperatorSuffix = "-kcp-operator"
)
