// Package limits bounds what one tenant may hold. It stores nothing: a counter
// in etcd would make all of a tenant's writes commit one after another.
//
// Start with Enforcer.CheckWrite in enforce.go. counter.go follows what each tenant holds, and remote.go adds what other shards have.
package limits

import (
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/coppice-dev/coppice/internal/sharding/directory"
)

// Kind is one thing that is limited.
type Kind int

// The kinds. All before Watches are stored.
const (
	Objects Kind = iota
	Bytes
	CRDs
	Children
	// PolicyBytes are those of the kinds that are read whole. They are limited for each workspace, not for its tenant.
	PolicyBytes
	Watches
	kinds
)

var described = [kinds]struct{ name, noun string }{
	Objects:     {"objects", "objects"},
	Bytes:       {"bytes", "bytes of objects"},
	CRDs:        {"crds", "CustomResourceDefinitions"},
	Children:    {"children", "child workspaces"},
	PolicyBytes: {"policy-bytes", "bytes of roles, bindings, quotas, exports and admission settings"},
	Watches:     {"watches", "open watches"},
}

// String says what is counted.
func (k Kind) String() string { return described[k].noun }

// Flag names the flag that sets the limit of all tenants.
func (k Kind) Flag() string { return "workspace-max-" + described[k].name }

// Annotation is that of a LogicalCluster which sets its own.
func (k Kind) Annotation() string { return directory.LimitPrefix + described[k].name }

// Format writes an amount so that Parse reads it.
func (k Kind) Format(amount int64) string {
	if k == Bytes || k == PolicyBytes {
		return resource.NewQuantity(amount, resource.BinarySI).String()
	}
	return fmt.Sprint(amount)
}

// amountPattern is the quantities that are whole. It so refuses 100m, which is a tenth.
var amountPattern = regexp.MustCompile(`^[0-9]{1,18}([kMGT]|[KMGT]i)?$`)

// Parse reads a limit.
func Parse(text string) (int64, error) {
	if amountPattern.MatchString(text) {
		if quantity, err := resource.ParseQuantity(text); err == nil && quantity.CmpInt64(1<<60) <= 0 {
			return quantity.Value(), nil
		}
	}
	return 0, errors.New("give a whole number, 0 or more, such as 5000, 200k or 2Gi")
}

// Amounts has a number for each Kind.
type Amounts [kinds]int64

// PartOfQuota is the limit of Bytes that follows from the size of the store.
const PartOfQuota = -1

// quotaParts is how many tenants at that limit would take all of etcd's quota.
const quotaParts = 20

// largestSharedQuota is the most of it that counts. A larger quota is for more tenants, and not for larger ones.
const largestSharedQuota = 8 << 30

// Defaults are the limits that no flag has changed.
var Defaults = Amounts{Objects: 250_000, Bytes: PartOfQuota, CRDs: 2_000, Children: 100_000, PolicyBytes: 16 << 20, Watches: 20_000}

// annotations are those of one LogicalCluster that set limits.
type annotations map[string]string

func (a annotations) limit(kind Kind) (_ int64, set bool) {
	text, set := a[kind.Annotation()]
	if !set {
		return 0, false
	}
	limit, err := Parse(text) // admission has refused any text that cannot be read
	return limit, err == nil
}
