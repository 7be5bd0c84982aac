package fsck

import (
	"maps"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/coppice-dev/coppice/internal/kinds/tenancy/accessapi"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var clusterRoleBindings = object.BuiltIn(rbacv1.GroupName, "clusterrolebindings")

// accessFacts are what the access index is derived from.
type accessFacts struct {
	nominees   map[kv.Key]accessapi.Nominees
	parentless map[kv.Key]kv.Key
}

func (f *accessFacts) gather(stored *object.Stored) error {
	if f.nominees == nil {
		f.nominees, f.parentless = map[kv.Key]accessapi.Nominees{}, map[kv.Key]kv.Key{}
	}
	switch {
	case stored.Cluster.IsSystem():
	case stored.Resource == logicalClusters:
		keys, err := accessapi.IndexParentless(stored)
		for _, key := range keys {
			f.parentless[key] = stored.Key()
		}
		return err
	case stored.Resource == clusterRoleBindings:
		binding, err := object.NewTypedStore[rbacv1.ClusterRoleBinding](nil, clusterRoleBindings,
			object.ProtobufCodec{Version: "v1"}).Open(stored)
		f.nominees[stored.Key()] = accessapi.NomineesOf(binding)
		return err
	}
	return nil
}

// checkAccess misses no key while data of an earlier release has yet to be indexed.
func (c *checker) checkAccess() {
	wanted := map[kv.Key]kv.Key{}
	maps.Copy(wanted, c.access.parentless)
	for binding, nominees := range c.access.nominees {
		if cluster := c.clusters[object.RefOf(binding).Cluster]; cluster != nil {
			for key := range nominees.Keys(binding, cluster.path) {
				wanted[key] = binding
			}
		}
	}
	if c.has(accessapi.BackfillKey) && !c.has(kv.Work.Key(accessapi.BackfillJob, "all")) {
		for key, of := range wanted {
			if !c.has(key) {
				c.report(MissingIndex, key, "%s needs it", of)
			}
		}
	}
	c.each(accessapi.Index, func(key kv.Key, _ []string) {
		if wanted[key] == "" && !c.sealed[clusterRoleBindings.String()] && !c.sealed[logicalClusters.String()] {
			c.report(DanglingIndex, key, "none of the %s has this key", clusterRoleBindings)
		}
	})
}
