package kv

import "testing"

func TestALargeStoreIsCompactedWhenThatIsWorthIt(t *testing.T) {
	const MiB, GiB = 1 << 20, 1 << 30
	for name, c := range map[string]struct {
		garbage, intervals, used, quota int64
		want                            bool
	}{
		"a small store":             {1, 1, 500 * MiB, 16 * GiB, true},
		"a trickle":                 {10 * MiB, 31, 8 * GiB, 16 * GiB, false},
		"a trickle and no quota":    {10 * MiB, 31, 8 * GiB, -1, false},
		"a trickle for long":        {10 * MiB, 32, 8 * GiB, 16 * GiB, true},
		"much garbage":              {256 * MiB, 1, 8 * GiB, 16 * GiB, true},
		"a trickle and little room": {10 * MiB, 1, 8*GiB - 100*MiB, 10 * GiB, true},
		"a full store":              {0, 1, 9 * GiB, 10 * GiB, true},
	} {
		if due := compactionIsDue(c.garbage, c.intervals, c.used, c.quota); due != c.want {
			t.Errorf("with %s, due is %t", name, due)
		}
	}
}
