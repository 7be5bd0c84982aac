// Package limit bounds what one workspace may hold. It stores nothing: a counter
// in etcd would make all of a workspace's writes commit one after another.
package limit

import (
	"errors"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/coppice-dev/coppice/internal/cluster"
)

// Kind is one thing that is limited.
type Kind int

// The kinds. All before Watches are stored.
const (
	Objects Kind = iota
	Bytes
	CRDs
	Children
	Watches
	kinds
)

var described = [kinds]struct{ name, noun string }{
	Objects:  {"objects", "objects"},
	Bytes:    {"bytes", "bytes of objects"},
	CRDs:     {"crds", "CustomResourceDefinitions"},
	Children: {"children", "child workspaces"},
	Watches:  {"watches", "open watches"},
}

// String says what is counted.
func (k Kind) String() string { return described[k].noun }

// Flag names the flag that sets the limit of all workspaces.
func (k Kind) Flag() string { return "workspace-max-" + described[k].name }

// Annotation is that of a LogicalCluster which sets its own.
func (k Kind) Annotation() string { return cluster.LimitPrefix + described[k].name }

// Format writes an amount so that Parse reads it.
func (k Kind) Format(amount int64) string {
	if k == Bytes {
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

// Defaults are the limits that no flag has changed.
var Defaults = Amounts{Objects: 250_000, Bytes: 2 << 30, CRDs: 2_000, Children: 100_000, Watches: 20_000}

// of returns a workspace's limit. info may be nil.
func (a *Amounts) of(kind Kind, info *cluster.Info) int64 {
	if info != nil && info.Limits != nil {
		// Admission has refused any text that cannot be read.
		if own, err := Parse(info.Limits[kind.Annotation()]); err == nil {
			return own
		}
	}
	return a[kind]
}

func exceeded(kind Kind, limit int64) error {
	return fmt.Errorf("exceeded the workspace's limit of %s %s; a server admin can raise it with the annotation %s on the LogicalCluster, or for all workspaces with --%s",
		kind.Format(limit), kind, kind.Annotation(), kind.Flag())
}
