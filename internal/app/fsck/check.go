package fsck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Fault is a kind of finding.
type Fault string

// The faults.
const (
	Orphaned      Fault = "orphaned key"
	DanglingIndex Fault = "dangling index"
	MissingIndex  Fault = "missing index"
	MissingKey    Fault = "missing key"
	BrokenLink    Fault = "broken link"
	Damaged       Fault = "damaged value"
	Unreadable    Fault = "unreadable value"
	Unknown       Fault = "unknown key"
)

// Finding is one fault at one key.
type Finding struct {
	Fault  Fault
	Key    kv.Key
	Detail string
}

// String is safe to print, whatever the store holds.
func (f Finding) String() string {
	plain := func(text string) string {
		quoted := fmt.Sprintf("%+q", text)
		return quoted[1 : len(quoted)-1]
	}
	return fmt.Sprintf("%s %s: %s", f.Fault, plain(string(f.Key)), plain(f.Detail))
}

// Report is the outcome of Run.
type Report struct {
	Keys, Workspaces, Jobs int
	// Sealed counts the encrypted objects that could not be opened for want of their keys.
	// What only their content could show has not been checked.
	Sealed int
	// Findings are in the order of their keys.
	Findings []Finding
}

// Run checks all entries of one revision. It keeps their keys in memory, but not their values.
// keys decrypt, and may be nil. An error means that the check could not be made.
func Run(ctx context.Context, entries kv.Entries, keys *encryption.Keys) (*Report, error) {
	c := &checker{
		encryption: keys, memberList: &rpc.MemberList{},
		sealed: map[string]bool{}, indexes: map[kv.Key]kv.Key{}, values: map[kv.Key]string{},
		clusters: map[logicalcluster.ID]*clusterFacts{}, workspaces: map[workspaceName]*workspaceFacts{},
		bound: map[boundName]bool{}, quotas: map[logicalcluster.ID]int{},
		exports: map[exportName]bool{}, pinned: map[exportName]bool{},
		records: map[exportName]*recordFacts{}, unsettled: map[[2]string]bool{}, versions: newVersionFacts(),
	}
	for entry, err := range entries {
		if err = cmp.Or(err, ctx.Err()); err == nil && entry.Key == kv.FormatKey {
			err = kv.CheckFormat(entry.Value)
		}
		if err != nil {
			return nil, err
		}
		c.Keys++
		for _, unpacked := range kv.Unpack(entry) {
			c.take(ctx, unpacked)
		}
	}
	slices.Sort(c.keys)
	if len(c.keys) == 0 {
		return nil, errors.New("there is no data: check the directory, or --etcd-prefix")
	}
	if !c.has(kv.FormatKey) {
		c.report(MissingKey, kv.FormatKey, "no server will open the data without it")
	}
	c.checkObjects()
	c.checkIndexes()
	c.checkAccess()
	c.checkTree()
	c.checkRecords()
	c.checkCopies()
	c.checkVersions()
	c.checkDeleted()
	c.excuseTransfers()
	c.Workspaces = len(c.clusters)
	slices.SortFunc(c.Findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Detail, b.Detail)) })
	return &c.Report, nil
}

// checker first gathers facts from each entry, and then holds them against each other.
type checker struct {
	Report
	encryption *encryption.Keys

	// keys are in order. values has those of paths and indexes.
	keys   []kv.Key
	values map[kv.Key]string
	// sealed has the resources with objects that could not be decrypted, or are damaged.
	sealed map[string]bool
	// indexes are the index keys that should exist, each with the key of its object.
	indexes map[kv.Key]kv.Key

	// shard is the name of this one, unless it is the root shard, which has the member list.
	shard      string
	memberList *rpc.MemberList

	clusters   map[logicalcluster.ID]*clusterFacts
	workspaces map[workspaceName]*workspaceFacts
	bound      map[boundName]bool
	quotas     map[logicalcluster.ID]int
	exports    map[exportName]bool
	pinned     map[exportName]bool
	records    map[exportName]*recordFacts
	// unsettled has the cluster and name of each export whose record a job is changing.
	unsettled map[[2]string]bool
	versions  versionFacts
	access    accessFacts
}

func (c *checker) take(ctx context.Context, entry *kv.Entry) {
	c.keys = append(c.keys, entry.Key)
	if entry.Err() != nil {
		c.reportDamage(entry.Key, "it does not match its checksum")
	} else if err := c.gather(ctx, entry); kv.IsDamage(err) {
		c.reportDamage(entry.Key, "it is not well formed")
	} else if err != nil {
		c.report(Unreadable, entry.Key, "%.300v", err)
	}
}

func (c *checker) report(fault Fault, key kv.Key, format string, args ...any) {
	c.Findings = append(c.Findings, Finding{fault, key, fmt.Sprintf(format, args...)})
}

// reportDamage also keeps what only the object's content could explain from being reported as a further fault.
func (c *checker) reportDamage(key kv.Key, detail string) {
	c.report(Damaged, key, "%s", detail)
	if resource, _, isObject := object.PlaceOf(key); isObject {
		c.sealed[resource.String()] = true
	}
}

func (c *checker) has(key kv.Key) bool {
	_, found := slices.BinarySearch(c.keys, key)
	return found
}

// below returns the keys below a prefix.
func (c *checker) below(prefix kv.Prefix) []kv.Key {
	from, _ := slices.BinarySearch(c.keys, kv.Key(prefix))
	end, _ := slices.BinarySearch(c.keys, kv.Key(prefix[:len(prefix)-1])+"0") // which follows "/"
	return c.keys[from:end]
}

// owns reports whether a workspace belongs on this shard.
func (c *checker) owns(id logicalcluster.ID) bool {
	if shard := c.values[placement.Key(id)]; shard != "" {
		return shard == cmp.Or(c.shard, string(logicalcluster.Root))
	}
	if c.shard != "" {
		return id.Hint() == logicalcluster.HintOf(c.shard)
	}
	return c.memberList.Owner(id) == string(logicalcluster.Root)
}
