package testkit

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
)

// MetricSum adds up the series that start with the pattern, at an address that serves /metrics over plain HTTP.
func MetricSum(t testing.TB, address, pattern string) (sum float64) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	Must(t, err)
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	defer func() { Must(t, response.Body.Close()) }()
	text, err := io.ReadAll(response.Body)
	Must(t, err)
	for _, series := range regexp.MustCompile(`(?m)^(?:`+pattern+`).* (\S+)$`).FindAllSubmatch(text, -1) {
		value, err := strconv.ParseFloat(string(series[1]), 64)
		Must(t, err)
		sum += value
	}
	return sum
}
