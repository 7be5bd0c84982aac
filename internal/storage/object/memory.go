package object

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// copies is how often a request holds what it has read: as stored, decoded, and encoded for its client.
const copies = 3

// weigh estimates what an object takes, decoded and encoded. Defaults can make that far more than is stored.
func weigh(stored *Stored, obj runtime.Object) int64 {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		return inputlimit.Footprint(u.Object) * 3 / 2
	}
	return (copies-1)*int64(len(stored.Data)) + 1024
}

// readWithRoom returns a page for which the request's tenant has the memory. It holds none while it waits for that.
func readWithRoom(ctx context.Context, read func() (*kv.Page, error)) (*kv.Page, error) {
	for claim := accounting.From(ctx).Memory; ; {
		page, err := read()
		if err != nil {
			return nil, err
		}
		need := copies * page.Bytes()
		if claim.TryHold(need) {
			return page, nil
		}
		if err := claim.Hold(ctx, need); err != nil {
			return nil, err
		}
	}
}

// needsRoom ends an attempt at a write, which is made again once there are that many bytes.
type needsRoom int64

func (needsRoom) Error() string { return "the request needs more memory" }
