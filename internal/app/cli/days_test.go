package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestDurationsTakeDays(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30d": 720 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "90m": 90 * time.Minute, "0": 0,
	} {
		if got, err := parseDuration(text); err != nil || got != want {
			t.Errorf("%s: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "d", "30", "1d1", "1d1d", "1.2.3d", "30 days", "1d-1h", "200000d"} {
		if got, err := parseDuration(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

// FuzzDuration checks that days are 24 hours, and that they change the meaning of nothing that Go can read.
func FuzzDuration(f *testing.F) {
	for _, text := range []string{"90s", "1h30m", "-5m", "1d", "d", "", "99999999d"} {
		f.Add(text, uint8(30))
	}
	f.Fuzz(func(t *testing.T, text string, days uint8) {
		got, err := parseDuration(text)
		plain, errPlain := time.ParseDuration(text)
		if errPlain != nil {
			if err == nil && !strings.Contains(text, "d") {
				t.Errorf("%q gives %s", text, got)
			}
			return
		}
		if err != nil || got != plain {
			t.Errorf("%q gives %s, %v, and in Go %s", text, got, err, plain)
		}
		if sum, err := parseDuration(fmt.Sprint(days, "d", text)); err == nil && sum != time.Duration(days)*24*time.Hour+plain {
			t.Errorf("%d days and %q give %s", days, text, sum)
		}
	})
}
