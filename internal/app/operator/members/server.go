package members

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// servingRole is the one key of certificateTemplates that counts.
const servingRole = "server"

// server is a RootShard, Shard or FrontProxy. Its pointers lead into the object.
type server struct {
	obj client.Object
	id  joinfile.ID
	// name is that of the workload and the Service.
	name, component      string
	rootShard, finalizer string

	*v1alpha1.MemberSettings
	shard  *v1alpha1.ShardSettings // nil for a proxy
	status *v1alpha1.MemberStatus
}

func describe(obj client.Object) *server {
	switch o := obj.(type) {
	case *v1alpha1.RootShard:
		return &server{
			o, joinfile.Root, o.WorkloadName(), "rootshard", o.Name, "",
			&o.Spec.MemberSettings, &o.Spec.ShardSettings, &o.Status.MemberStatus,
		}
	case *v1alpha1.Shard:
		id := joinfile.ID{Role: joinfile.Shard, Name: o.Name}
		return &server{
			o, id, o.WorkloadName(), "shard", o.Spec.RootShard.Ref.Name, "operator.kcp.io/cleanup-shard",
			&o.Spec.MemberSettings, &o.Spec.ShardSettings, &o.Status,
		}
	default:
		p := obj.(*v1alpha1.FrontProxy)
		id := joinfile.ID{Role: joinfile.Proxy, Name: p.Name}
		return &server{
			p, id, p.WorkloadName(), "front-proxy", p.Spec.RootShard.Ref.Name,
			"operator.kcp.io/cleanup-front-proxy", &p.Spec.MemberSettings, nil, &p.Status,
		}
	}
}

func (m *server) hasVolume() bool { return m.shard != nil && m.shard.Etcd == nil }

func (m *server) emptyWorkload() client.Object {
	if m.hasVolume() {
		return &appsv1.StatefulSet{}
	}
	return &appsv1.Deployment{}
}

func (m *server) joinSecret() string { return m.name + "-join" }

// address is how a member is reached.
type address struct {
	url string
	// hosts go into the serving certificate.
	hosts       []string
	servicePort int32
}

func (m *server) address(root *v1alpha1.RootShard) address {
	at, external, domain := address{servicePort: v1alpha1.Port}, root.Spec.External, m.shard
	switch o := m.obj.(type) {
	case *v1alpha1.RootShard:
		at.url = o.URL()
	case *v1alpha1.Shard:
		at.url = o.URL()
	case *v1alpha1.FrontProxy:
		external, domain = o.Address(root), &root.Spec.ShardSettings
		at.url, at.servicePort = external.URL(), external.Port
	}
	inNamespace := m.name + "." + m.obj.GetNamespace()
	// The loopback names serve kubectl port-forward.
	at.hosts = []string{
		m.name, inNamespace, inNamespace + ".svc", domain.ServiceHost(m.name, m.obj.GetNamespace()),
		external.Hostname, "localhost", "127.0.0.1",
	}
	if external.PrivateHostname != "" {
		at.hosts = append(at.hosts, external.PrivateHostname)
	}
	template := m.CertificateTemplates[servingRole].Spec
	at.hosts = slices.Concat(at.hosts, template.DNSNames, template.IPAddresses)
	return at
}

// ignoredFields names what the object asks for in vain. The workload may be nil.
func (m *server) ignoredFields(workload client.Object) host.Fields {
	var ignored host.Fields
	switch o := m.obj.(type) {
	case *v1alpha1.RootShard:
		ignored.Add("spec.proxy", o.Spec.Proxy != nil)
		ignored.Add("spec.external.privatePort", o.Spec.External.PrivatePort != nil)
	case *v1alpha1.FrontProxy:
		ignored.Add("spec.additionalPathMappings", len(o.Spec.AdditionalPathMappings) > 0)
		ignored.Add("spec.external.privatePort", o.Spec.External != nil && o.Spec.External.PrivatePort != nil)
	}
	if shard := m.shard; shard != nil {
		ignored.Add("spec.cache.ref", shard.Cache != nil && shard.Cache.Ref != nil)
		ignored.Add("spec.cache.embedded", shard.Cache != nil && shard.Cache.Embedded != nil)
		ignored.Add("spec.kcpVirtualWorkspace", shard.KCPVirtualWorkspace != nil)
		ignored.Add("spec.replicas (more than one needs etcd)", m.hasVolume() && m.Replicas != nil && *m.Replicas > 1)
		ignored.Add("spec.storage (a shard with etcd has no volume)", !m.hasVolume() && shard.Storage != nil)
	}
	if set, ok := workload.(*appsv1.StatefulSet); ok && len(set.Spec.VolumeClaimTemplates) > 0 {
		has, wants := set.Spec.VolumeClaimTemplates[0].Spec, renderClaim(m).Spec
		ignored.Add("spec.storage (the volume exists: edit its PersistentVolumeClaim)",
			!equality.Semantic.DeepEqual(has.Resources, wants.Resources) ||
				!equality.Semantic.DeepEqual(has.StorageClassName, wants.StorageClassName))
	}
	if auth := m.Auth; auth != nil {
		ignored.Add("spec.auth.oidc.clientSecret", auth.OIDC != nil && auth.OIDC.ClientSecret != "")
		ignored.Add("spec.auth.serviceAccount.enabled (service accounts always work)",
			auth.ServiceAccount != nil && !auth.ServiceAccount.Enabled)
		ignored.Add("spec.auth.dropGroups", m.shard != nil && len(auth.DropGroups) > 0)
		ignored.Add("spec.auth.passOnGroups", m.shard != nil && len(auth.PassOnGroups) > 0)
	}
	for _, role := range slices.Sorted(maps.Keys(m.CertificateTemplates)) {
		path := "spec.certificateTemplates." + role
		ignored.Add(path, role != servingRole)
		if role == servingRole {
			ignored = append(ignored, authority.IgnoredFields(path, m.CertificateTemplates[role])...)
		}
	}
	return ignored
}
