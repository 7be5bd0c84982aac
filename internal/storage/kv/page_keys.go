package kv

// PageKeys is Page for entries without their values, which the embedded etcd has in memory.
func (r *Reader) PageKeys(within Range, options PageOptions) (*Page, error) {
	if err := r.db.refuseRemote(within); err != nil {
		return nil, err
	}
	query := r.db.query(within, options)
	query.KeysOnly = true
	pages, err := r.readAll([]Query{query})
	if err != nil {
		return nil, err
	}
	if options.Revision != 0 {
		pages[0].Revision = options.Revision
	}
	return &pages[0], nil
}

// KeysBelow returns the committed keys below any of the prefixes, as of a revision.
func (r *Reader) KeysBelow(prefixes []Prefix, revision int64) (keys []Key, _ error) {
	queries := make([]Query, len(prefixes))
	for i, prefix := range prefixes {
		queries[i] = r.db.query(prefix, PageOptions{Revision: revision})
		queries[i].KeysOnly = true
	}
	pages, err := r.readAll(queries)
	for _, page := range pages {
		for i := range page.Entries {
			keys = append(keys, page.Entries[i].Key)
		}
	}
	return keys, err
}

// GetSome returns the entries of the first few keys as of a revision, with nil for an absent one.
// It takes at least one key, and no more than about PageBytes of values.
func (r *Reader) GetSome(keys []Key, revision int64) ([]*Entry, error) {
	queries := make([]Query, min(len(keys), maxOps))
	for i := range queries {
		queries[i] = r.db.query(keys[i], PageOptions{Revision: revision, Limit: 1})
	}
	pages, err := r.readAll(queries)
	entries := make([]*Entry, len(pages))
	for i := range pages {
		if len(pages[i].Entries) > 0 {
			entries[i] = &pages[i].Entries[0]
		}
	}
	return entries, err
}
