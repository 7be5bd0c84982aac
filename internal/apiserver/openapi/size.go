package openapi

import (
	"context"
	"fmt"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

const (
	maxDocumentBytes = 96 << 20
	// commonBytes is more than any document takes that many tenants share, whose building so waits for none of them.
	commonBytes = 8 << 20
)

// scale weighs the parts of one document as they are built.
type scale struct{ bytes atomic.Int64 }

// add has the tenant answer for a large document, and refuses one that is too large.
func (s *scale) add(ctx context.Context, bytes int) error {
	switch total := s.bytes.Add(int64(bytes)); {
	case total > maxDocumentBytes:
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"the OpenAPI document would have more than %d MiB: spread the custom resources over more groups or workspaces",
			maxDocumentBytes>>20))
	case total > commonBytes && total-int64(bytes) <= commonBytes:
		return accounting.From(ctx).Memory.Hold(ctx, 2*maxDocumentBytes)
	}
	return nil
}
