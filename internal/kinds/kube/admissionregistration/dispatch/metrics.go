package dispatch

import (
	"sync"

	"k8s.io/component-base/metrics"
)

// boundMetrics folds into one value each label of the libraries' admission and
// conversion metrics that a tenant chooses. Nobody reads those metrics, but
// their series would stay in memory for ever. It must precede their first use.
var boundMetrics = sync.OnceFunc(func() {
	allowed := map[string]string{}
	fold := func(prefix string, names []string, labels ...string) {
		for _, name := range names {
			for _, label := range labels {
				allowed[prefix+name+","+label] = ""
			}
		}
	}
	fold("apiserver_admission_", []string{
		"webhook_admission_duration_seconds", "webhook_rejection_count", "webhook_fail_open_count", "webhook_request_total",
		"match_condition_evaluation_errors_total", "match_condition_exclusions_total", "match_condition_evaluation_seconds",
	}, "name", "code", "rejection_code")
	for _, prefix := range []string{"apiserver_validating_admission_policy_", "apiserver_mutating_admission_policy_"} {
		fold(prefix, []string{"check_total", "check_duration_seconds"}, "policy", "policy_binding")
	}
	fold("apiserver_crd_", []string{"conversion_webhook_duration_seconds"}, "crd_name", "from_version", "to_version")
	metrics.SetLabelAllowList(allowed)
})
