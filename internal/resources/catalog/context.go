package catalog

import "context"

type entryKey struct{}

// WithEntry returns the context of a request for the entry's resource.
func WithEntry(ctx context.Context, entry *Entry) context.Context {
	return context.WithValue(ctx, entryKey{}, entry)
}

// EntryFrom returns the resource that a request is for, or nil.
func EntryFrom(ctx context.Context) *Entry {
	entry, _ := ctx.Value(entryKey{}).(*Entry)
	return entry
}
