package apiserver

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/coppice-dev/coppice/internal/base/pki"
)

// refuseExpired fails a readiness check once one of the server's certificates has run out.
func (f *front) refuseExpired(w http.ResponseWriter) (refused bool) {
	for _, expiry := range f.expiries() {
		if expiry.Past() {
			writeText(w, http.StatusServiceUnavailable, expiry.String())
			return true
		}
	}
	return false
}

var expiryDescription = prometheus.NewDesc("coppice_certificate_expiration_timestamp_seconds",
	"When the server's own certificates expire.", []string{"certificate"}, nil)

type expiryCollector func() []pki.Expiry

func (expiryCollector) Describe(to chan<- *prometheus.Desc) { to <- expiryDescription }

func (c expiryCollector) Collect(to chan<- prometheus.Metric) {
	for _, expiry := range c() {
		to <- prometheus.MustNewConstMetric(expiryDescription, prometheus.GaugeValue, float64(expiry.NotAfter.Unix()), expiry.Name)
	}
}
