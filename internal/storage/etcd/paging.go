package etcd

import (
	"errors"

	"slices"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// etcd limits a range only by the number of its keys. This file limits it by their bytes too, as kv.Engine promises.

// isPage reports a read of values that may be cut short.
func isPage(query kv.Query) bool { return query.Limit > 0 && !query.KeysOnly && !query.CountOnly }

// pager reads a page in steps, each sized by the values before it.
type pager struct {
	// firstStep and largestStep are numbers of keys.
	firstStep, largestStep int64
	read                   func(kv.Query) (kv.Result, error)
}

// page stops at the query's limit, or with the key that uses up room.
func (p pager) page(query kv.Query, room *int64) (kv.Result, error) {
	var page kv.Result
	step, left := query, *room
	step.Limit = p.firstStep
	for {
		step.Limit = min(step.Limit, query.Limit-int64(len(page.Records)))
		part, err := p.read(step)
		if errors.Is(err, kv.ErrCompacted) && query.Revision <= 0 {
			return p.page(query, room) // the present has been compacted away meanwhile
		} else if err != nil {
			return kv.Result{}, err
		}
		taken, before := 0, left
		for taken < len(part.Records) && left > 0 {
			left -= part.Records[taken].Size()
			taken++
		}
		if page.Records == nil {
			page.Records, page.Revision = part.Records[:taken], part.Revision
		} else {
			page.Records = append(page.Records, part.Records[:taken]...)
		}
		page.More = part.More || taken < len(part.Records)
		if !page.More || left <= 0 || int64(len(page.Records)) == query.Limit {
			*room = left
			return page, nil
		}
		if len(page.Records) == int(p.firstStep) {
			page.Records = slices.Grow(page.Records, int(min(left*int64(taken)/(before-left), query.Limit)))
		}
		step.Key = string(part.Records[taken-1].Key) + "\x00"
		step.Limit = min(1+left*int64(taken)/(before-left), 32*int64(taken), p.largestStep)
		if step.Revision <= 0 {
			step.Revision = page.Revision
		}
	}
}
