package encryption

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// ownResources are those that the server itself stores, by group. A test holds them to its discovery.
var ownResources = map[string][]string{
	"": {"configmaps", "events", "namespaces", "resourcequotas", "secrets", "serviceaccounts"},
	"admissionregistration.k8s.io": {
		"mutatingadmissionpolicies", "mutatingadmissionpolicybindings", "mutatingwebhookconfigurations",
		"validatingadmissionpolicies", "validatingadmissionpolicybindings", "validatingwebhookconfigurations",
	},
	"apiextensions.k8s.io":      {"customresourcedefinitions"},
	"certificates.k8s.io":       {"certificatesigningrequests"},
	"coordination.k8s.io":       {"leases"},
	"rbac.authorization.k8s.io": {"clusterrolebindings", "clusterroles", "rolebindings", "roles"},

	"apis.kcp.io":        {"apibindings", "apiconversions", "apiexportendpointslices", "apiexports", "apiresourceschemas"},
	"cache.kcp.io":       {"clustercachedresourceendpointslices", "clustercachedresources"},
	"core.kcp.io":        {"logicalclusters", "shards"},
	"migration.kcp.io":   {"logicalclustermigrations"},
	"mounts.coppice.dev": {"clustermounts"},
	"scheduling.kcp.io":  {"locations", "placements"},
	"tenancy.kcp.io":     {"workspaceauthenticationconfigurations", "workspaces", "workspacetypes"},
	"topology.kcp.io":    {"partitions", "partitionsets"},
	"workload.kcp.io":    {"synctargets"},
}

// prefixOf covers the objects that a name in an EncryptionConfiguration does.
func prefixOf(resource schema.GroupResource) kv.Prefix {
	switch group := cmp.Or(resource.Group, "core"); {
	case group == "*":
		return kv.Objects
	case resource.Resource == "*":
		return kv.Objects.In(group)
	default:
		return kv.Objects.In(group, resource.Resource)
	}
}

// checkResources refuses a name that would encrypt nothing. In a group of a tenant's, a resource may be yet to come.
func (k *Keys) checkResources(r *kv.Reader) error {
	for _, rule := range k.providers.rules {
		name := rule.resource
		siblings, ownGroup := ownResources[name.Group]
		if name.Group == "*" || ownGroup && name.Resource == "*" || slices.Contains(siblings, name.Resource) {
			continue
		}
		stored, err := r.Page(prefixOf(name), kv.PageOptions{Limit: 1})
		switch {
		case err != nil:
			return err
		case len(stored.Entries) > 0 && name.Group != "core":
		case ownGroup:
			return fmt.Errorf("%s: the resource %q is unknown: its group has %s", providersFlag, name, strings.Join(siblings, ", "))
		case !strings.Contains(name.Group, ".") || isMisplaced(name):
			return fmt.Errorf("%s: the resource %q is unknown: name it by its plural and its group, "+
				"with no version, as in secrets or leases.coordination.k8s.io", providersFlag, name)
		default:
			klog.InfoS("No object is stored yet of a resource that is to be encrypted; check its spelling", "resource", name.String())
		}
	}
	return nil
}

// isMisplaced reports a name such as leases.v1.coordination.k8s.io or leases.k8s.io, whose group is more or less than one of the server's.
func isMisplaced(name schema.GroupResource) bool {
	for group := range ownResources {
		if group != "" && (strings.HasSuffix(name.Group, "."+group) || strings.HasSuffix(group, "."+name.Group)) {
			return true
		}
	}
	return false
}

// prefixes cover all objects that the keys may have encrypted. None covers another.
func (k *Keys) prefixes() (distinct []kv.Prefix) {
	all := []kv.Prefix{secrets.All(), kv.Deleted}
	for _, rule := range k.providers.rules {
		all = append(all, prefixOf(rule.resource), kv.Copies)
	}
	slices.Sort(all)
	for _, prefix := range all {
		if len(distinct) == 0 || !distinct[len(distinct)-1].Contains(kv.Key(prefix)) {
			distinct = append(distinct, prefix)
		}
	}
	return distinct
}

// BeyondDefault names the resources, wildcards among them, that are encrypted besides Secrets, and those that a KMS encrypts.
func (k *Keys) BeyondDefault() (names []string) {
	for _, rule := range k.providers.rules {
		switch {
		case strings.HasPrefix(rule.keys[0].label, sealedPrefix+"kms:"):
			names = append(names, rule.resource.String()+"(KMS)")
		case rule.encrypts() && rule.resource != secrets.GroupResource():
			names = append(names, rule.resource.String())
		}
	}
	return names
}
