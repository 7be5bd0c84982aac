package limits

import "time"

// history is what a tenant has lately written. etcd keeps every version until it is compacted, so that takes room as objects do.
type history struct {
	written int64
	aged    time.Time
}

// wait returns how long a tenant that has written too much must pause. It can write
// a little more than its allowance at once, and that much again in each retention.
func (h *history) wait(now time.Time, allowance int64, retention time.Duration) time.Duration {
	perSecond, burst := float64(max(allowance, 1))/retention.Seconds(), allowance+allowance/4
	if h.aged.IsZero() {
		h.aged = now
	}
	if gone := min(now.Sub(h.aged), 2*retention).Seconds() * perSecond; gone >= 1 {
		h.written, h.aged = max(h.written-int64(gone), 0), now
	}
	// However much the server has written for it, all of that is gone after one retention.
	h.written = min(h.written, burst+allowance)
	return time.Duration(float64(max(h.written-burst, 0)) / perSecond * float64(time.Second))
}
