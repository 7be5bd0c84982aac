package fsck

import (
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var deletedIndex = kv.Indexes.In("deleted")

// checkDeleted finds kept content that no record would ever purge.
func (c *checker) checkDeleted() {
	recorded := map[[2]string]bool{}
	c.each(deletedIndex, func(_ kv.Key, parts []string) { recorded[[2]string(parts[2:])] = true })
	c.each(kv.Deleted, func(key kv.Key, parts []string) {
		if !recorded[[2]string(parts[1:3])] {
			c.report(Orphaned, key, "no deletion of %s is on record", parts[1])
		}
	})
}

// excuseTransfers drops the findings that only say that a workspace is half written or half erased, which a job is going to finish.
func (c *checker) excuseTransfers() {
	var underWay []string
	for _, prefix := range []kv.Prefix{kv.Hidden, kv.Work.In("arrived")} {
		for _, key := range c.below(prefix) {
			underWay = append(underWay, prefix.Split(key)[0])
		}
	}
	c.Findings = slices.DeleteFunc(c.Findings, func(f Finding) bool {
		return f.Fault != Damaged && f.Fault != Unreadable && f.Fault != Unknown &&
			slices.ContainsFunc(underWay, func(id string) bool { return strings.Contains(string(f.Key)+f.Detail, id) })
	})
}
