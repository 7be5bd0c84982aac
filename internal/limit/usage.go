package limit

import (
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

// usage has an amount for each Kind that is stored.
type usage [Watches]int64

func (u *usage) add(other usage, sign int64) {
	for kind := range u {
		u[kind] += sign * other[kind]
	}
}

var crds = object.BuiltIn("apiextensions.k8s.io", "customresourcedefinitions")

// weigh returns what one object uses.
func weigh(resource object.Resource, size int) usage {
	one := usage{Objects: 1, Bytes: int64(size)}
	switch {
	case resource == crds:
		one[CRDs] = 1
	case resource.Group == tenancy.SchemeGroupVersion.Group && resource.Name == "workspaces" && resource.IsBound():
		one[Children] = 1
	}
	return one
}

func weighEntry(resource object.Resource, entry *store.Entry) usage {
	if entry == nil {
		return usage{}
	}
	return weigh(resource, len(entry.Key)+len(entry.Value))
}

// A read of measure is about pageBytes, if the objects are like those before them.
const firstPage, largestPage, pageBytes = 16, 2000, 8 << 20

// measure adds up the objects below the prefixes, as of the revision that it returns.
func measure(r *store.Reader, prefixes []store.Prefix) (total usage, revision int64, err error) {
	heads, err := r.Heads(prefixes, firstPage)
	if err != nil {
		return total, 0, err
	}
	revision = heads[0].Revision
	for i, prefix := range prefixes {
		resource, _, _ := object.PlaceOf(prefix)
		page := &heads[i]
		if page.Revision != revision {
			page, err = r.Page(prefix, store.PageOptions{Limit: firstPage, Revision: revision})
		}
		for err == nil {
			var read usage
			for j := range page.Entries {
				read.add(weighEntry(resource, &page.Entries[j]), 1)
			}
			if total.add(read, 1); page.Next() == "" {
				break
			}
			limit := min(pageBytes*read[Objects]/read[Bytes], 8*read[Objects], largestPage)
			page, err = r.Page(prefix, store.PageOptions{From: page.Next(), Limit: max(limit, 1), Revision: revision})
		}
		if err != nil {
			return total, 0, err
		}
	}
	return total, revision, nil
}
