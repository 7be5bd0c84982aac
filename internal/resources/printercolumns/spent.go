package printercolumns

import "context"

// Spent is what the table of one list has used so far, in all its parts.
type Spent struct {
	cost  uint64
	bytes int
}

type spentKey struct{}

// WithSpent returns a context in which tables add to spent. They must be made one after another.
func WithSpent(ctx context.Context, spent *Spent) context.Context {
	return context.WithValue(ctx, spentKey{}, spent)
}

// spentIn gives a table that is no part of a list a budget of its own.
func spentIn(ctx context.Context) *Spent {
	if spent, ok := ctx.Value(spentKey{}).(*Spent); ok {
		return spent
	}
	return &Spent{}
}
