package limits

import (
	"testing"
	"time"
)

func TestHistoryAllowsABurstAndThenARate(t *testing.T) {
	const allowance, retention = 6000, 10 * time.Minute
	start := time.Unix(1, 0)
	var h history
	for _, step := range []struct {
		at       time.Duration
		written  int64
		wantWait time.Duration
	}{
		{0, 7500, 0},
		{0, 100, 10 * time.Second},
		{4 * time.Second, 0, 6 * time.Second},
		{10 * time.Second, 0, 0},
		{10 * time.Second, 1 << 40, retention}, // what the server wrote for it is forgiven once it has been compacted
		{time.Hour, 0, 0},
	} {
		h.written += step.written
		if wait := h.wait(start.Add(step.at), allowance, retention); wait != step.wantWait {
			t.Errorf("at %s the wait is %s, want %s", step.at, wait, step.wantWait)
		}
	}
}
