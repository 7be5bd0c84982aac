package accounting

import (
	"context"
	"sync/atomic"

	"github.com/coppice-dev/coppice/internal/base/fairqueue"
	"github.com/coppice-dev/coppice/internal/base/memory"
)

// Account is filled in step by step, as the filters learn who is calling. The zero Account is that of work which is nobody's.
type Account struct {
	// Tenant pays for what is put in the cache.
	Tenant string
	// Ticket is the request's place in the flow controller. It is nil for one that is exempt, and its methods then do nothing.
	Ticket *fairqueue.Ticket
	// Memory covers the bytes that the request holds. It is nil outside a client's request, and its methods then do nothing.
	Memory *memory.Claim
	// Reserve is set for an administrator, whose writes may use the room that is kept free in a full store.
	Reserve bool
	// Written, unless it is nil, is set once a transaction has changed an object, or may have.
	Written *atomic.Bool
}

type key struct{}

// From returns a copy of the context's account, or the zero Account.
func From(ctx context.Context) Account {
	account, _ := ctx.Value(key{}).(Account)
	return account
}

// With returns a context that has this account in place of any other.
func With(ctx context.Context, account Account) context.Context {
	return context.WithValue(ctx, key{}, account)
}
