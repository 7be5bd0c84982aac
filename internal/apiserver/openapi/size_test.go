package openapi

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/memory"
)

func TestALargeDocumentIsClaimedAndAHugeOneRefused(t *testing.T) {
	budget := memory.NewBudget(256 << 20)
	ctx := accounting.With(t.Context(), accounting.Account{Memory: budget.Claim("a", nil)})
	var size scale
	if err := size.add(ctx, commonBytes); err != nil || budget.Held() != 0 {
		t.Fatalf("a common document gets %v, and holds %d bytes", err, budget.Held())
	}
	if err := size.add(ctx, 1); err != nil || budget.Held() == 0 {
		t.Fatalf("a large document gets %v, and holds %d bytes", err, budget.Held())
	}
	if err := size.add(ctx, maxDocumentBytes); !apierrors.IsRequestEntityTooLargeError(err) {
		t.Fatalf("a huge document gets %v", err)
	}
}
