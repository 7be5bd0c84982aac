package kv

import (
	"strings"
)

// Packs has one key for each workspace that still has some of its initial content unchanged. See packedEngine.
const Packs Prefix = "k/"

// packKey sorts as the workspace's other keys do, since a slash follows the id.
func packKey(cluster string) Key { return Key(Packs) + Key(cluster) + "/-" }

// family is the keys that a pack can hold below one prefix: <prefix>[<identity>/]<cluster>/<name>.
type family struct {
	prefix Prefix
	// hasIdentity is set if a segment lies before the cluster. All packed keys of the family must have the same one.
	hasIdentity bool
	names       []packedName
}

// packedName is what follows the cluster in a key.
type packedName struct {
	// slot is stored, and so must never change.
	slot byte
	text string
	// hasSuffix is set if the text is only the start of the name, as with a default binding.
	hasSuffix bool
}

// families, and the names in each, are in key order. They are part of the storage format.
var families = []family{
	{"i/binding/root/tenancy.kcp.io/", true, []packedName{{0, "tenancy.kcp.io", true}}},
	{"i/binding/root/topology.kcp.io/", true, []packedName{{1, "topology.kcp.io", true}}},
	{"o/apis.kcp.io/apibindings/-/", false, []packedName{{2, "tenancy.kcp.io", true}, {3, "topology.kcp.io", true}}},
	{"o/core/configmaps/-/", false, []packedName{{4, "default/kube-root-ca.crt", false}, {5, "kube-system/kube-root-ca.crt", false}}},
	{"o/core/namespaces/-/", false, []packedName{{6, "default", false}, {7, "kube-system", false}}},
	{"o/core/serviceaccounts/-/", false, []packedName{{8, "default/default", false}, {9, "kube-system/default", false}}},
	{"o/rbac.authorization.k8s.io/clusterrolebindings/-/", false, []packedName{{10, "workspace-admin", false}}},
}

const slotCount = 11

// packPlace is where a key lies in a pack.
type packPlace struct {
	cluster string
	slot    byte
	variant
}

// variant is what a slot and a cluster leave open of a key.
type variant struct{ identity, suffix string }

// placeOf reports whether a pack can hold the key.
func placeOf(key Key) (packPlace, bool) {
	for i := range families {
		if !families[i].prefix.Contains(key) {
			continue
		}
		identity, cluster, rest, whole := families[i].split(key)
		for _, name := range families[i].names {
			if suffix, matches := strings.CutPrefix(rest, name.text); whole && matches && (suffix == "" || name.hasSuffix) {
				return packPlace{cluster, name.slot, variant{identity, suffix}}, true
			}
		}
		break
	}
	return packPlace{}, false
}

// split takes a key, or the start of one, below the prefix. whole reports whether it goes beyond the cluster.
func (f *family) split(key Key) (identity, cluster, rest string, whole bool) {
	rest = string(key[len(f.prefix):])
	if f.hasIdentity {
		identity, rest, _ = strings.Cut(rest, "/")
	}
	cluster, rest, whole = strings.Cut(rest, "/")
	return identity, cluster, rest, whole
}

func (f *family) key(cluster string, name packedName, v variant) Key {
	if f.hasIdentity {
		return Key(string(f.prefix) + v.identity + "/" + cluster + "/" + name.text + v.suffix)
	}
	return Key(string(f.prefix) + cluster + "/" + name.text + v.suffix)
}

// keyRange is the keys from one up to, but without, another.
type keyRange struct{ from, end Key }

func (r keyRange) contains(key Key) bool { return r.from <= key && key < r.end }

// reach says which packs may hold keys of a family in a range: none, that of one cluster, or all from that cluster on.
type reach int

const (
	noPack reach = iota
	onePack
	manyPacks
)

func (f *family) reach(within keyRange) (cluster string, _ reach) {
	if within.end <= Key(f.prefix) || within.from >= within.end {
		return "", noPack
	}
	if !f.prefix.Contains(within.from) {
		if within.from > Key(f.prefix) {
			return "", noPack
		}
		return "", manyPacks
	}
	_, cluster, rest, whole := f.split(within.from)
	if whole && within.end <= within.from[:len(within.from)-len(rest)-1]+"0" { // which follows "/"
		return cluster, onePack
	}
	return cluster, manyPacks
}
