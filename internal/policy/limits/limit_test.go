package limits

import "testing"

// FuzzParse checks that a limit is never negative, and reads the same after it has been printed in a message.
func FuzzParse(f *testing.F) {
	for _, text := range []string{"0", "5000", "200k", "2Gi", "100m", "-1", "1.5Gi", "999999999999999999T", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		limit, err := Parse(text)
		if err != nil {
			return
		}
		if limit < 0 {
			t.Errorf("%q gives %d", text, limit)
		}
		for _, kind := range []Kind{Objects, Bytes} {
			if again, err := Parse(kind.Format(limit)); err == nil && again != limit {
				t.Errorf("%q gives %d, which is printed as %s", text, limit, kind.Format(limit))
			}
		}
	})
}
