package admissionchain

import "strings"

// ClosedDomain is where every further label, annotation or finalizer of the server belongs. Clients have never been
// able to write a key in it. Any other may already be on a tenant's object by the time that the server trusts it.
const ClosedDomain = "coppice.internal.kcp.io"

// ClaimedDomain is that of the labels which say that a provider's claim covers an object.
const ClaimedDomain = "claimed.internal.apis.kcp.io"

// keyOwner says who decides on a key's value.
type keyOwner int

const (
	// servers are refused to clients, but where a kind's Rules say otherwise.
	servers keyOwner = iota + 1
	// restored are put right on every write, so what a client sends does no harm.
	restored
	// admins give orders on a LogicalCluster, where its admission holds them to the server's admins.
	admins
	// writers say nothing that the object's writer could not decide anyway.
	writers
)

// keys are all the labels, annotations and finalizers below kcp.io and coppice.dev that the server reads or writes.
// One that ends in "/" stands for its whole domain. A test holds the source to this list.
var keys = map[string]keyOwner{
	ClosedDomain + "/": servers,

	"apis.kcp.io/apibinding-finalizer":           servers,
	"authentication.kcp.io/requester":            servers,
	"authorization.kcp.io/required-groups":       servers,
	"core.kcp.io/inactive":                       servers,
	"core.kcp.io/logicalcluster":                 servers,
	"core.kcp.io/logicalcluster-deletion":        servers,
	"core.kcp.io/shard":                          servers,
	"events.internal.kcp.io/changed":             servers,
	"experimental.tenancy.kcp.io/owner":          servers,
	"extra.apis.kcp.io/":                         servers,
	"initializer.internal.kcp.io/":               servers,
	"internal.apis.kcp.io/export":                servers,
	"internal.apis.kcp.io/export-cluster":        servers,
	"internal.apis.kcp.io/identity":              servers,
	"internal.apis.kcp.io/oversized":             servers,
	"internal.apis.kcp.io/resource-bindings":     servers,
	"internal.apis.kcp.io/resource-claims":       servers,
	"internal.kcp.io/inactive":                   servers,
	"internal.kcp.io/trusted-webhooks":           servers,
	"internal.tenancy.kcp.io/awaiting-manifests": servers,
	"internal.tenancy.kcp.io/cluster":            servers,
	"internal.tenancy.kcp.io/later-type-ids":     servers,
	"internal.tenancy.kcp.io/made-by-admin":      servers,
	"internal.tenancy.kcp.io/manifest-hash":      servers,
	"internal.tenancy.kcp.io/manifest-of":        servers,
	"internal.tenancy.kcp.io/orphaned":           servers,
	"internal.tenancy.kcp.io/shard":              servers,
	"internal.tenancy.kcp.io/tenant":             servers,
	"internal.tenancy.kcp.io/type":               servers,
	"internal.tenancy.kcp.io/type-ids":           servers,
	"internal.tenancy.kcp.io/unavailable":        servers,
	"kcp.io/has-terminators":                     servers,
	"kcp.io/original-api-version":                servers,
	"tenancy.kcp.io/phase":                       servers,
	"terminator.internal.kcp.io/":                servers,

	ClaimedDomain + "/": restored,
	"kcp.io/cluster":    restored,
	"kcp.io/path":       restored,

	"coppice.dev/max-":   admins,
	"coppice.dev/tenant": admins,

	"apiexports.apis.kcp.io/skip-endpointslice": writers,
	"apis.v1alpha2.kcp.io/":                     writers,
	"coppice.dev/allow-data-loss":               writers,
	"coppice.dev/column-expressions":            writers,
	"coppice.dev/protected":                     writers,
	"coppice.dev/restore":                       writers,
	"experimental.core.kcp.io/unschedulable":    writers,
	"experimental.quota.kcp.io/cluster-scoped":  writers,
	"preserve.conversion.apis.kcp.io/":          writers,

	"deletion.internal.workload.kcp.io/": writers,
	"internal.workload.kcp.io/key":       writers,
	"state.workload.kcp.io/":             writers,
	"workload.kcp.io/handed-over":        writers,
	"workload.kcp.io/has-volumes":        writers,
	"workload.kcp.io/sync-target":        writers,
	"workload.kcp.io/syncer-":            writers,
}

// ownerOf returns zero for a key that means nothing to the server.
func ownerOf(key string) keyOwner {
	if owner, listed := keys[key]; listed {
		return owner
	}
	return keys[domainOf(key)]
}

// domainOf includes the slash. It is empty for a key that has none.
func domainOf(key string) string { return key[:strings.IndexByte(key, '/')+1] }
