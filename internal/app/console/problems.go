package console

import (
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// problems are the errors of a form.
type problems struct {
	// ByField has those that the server has put down to one of the form's fields, by their paths.
	ByField map[string]string
	Others  []string
}

// problemsOf sorts an error among the fields, and returns the status of the page that shows it.
func problemsOf(err error, fields ...string) (found problems, code int) {
	if err == nil {
		return found, http.StatusOK
	}
	found.ByField = map[string]string{}
	for _, cause := range causesOf(err) {
		if slices.Contains(fields, cause.Field) && found.ByField[cause.Field] == "" {
			found.ByField[cause.Field] = cause.Message
		} else {
			found.Others = append(found.Others, strings.TrimPrefix(cause.Field+": "+cause.Message, ": "))
		}
	}
	return found, int(statusOf(err).Code)
}

// causesOf returns at least one cause.
func causesOf(err error) (causes []metav1.StatusCause) {
	status := statusOf(err)
	if status.Reason == metav1.StatusReasonAlreadyExists {
		return []metav1.StatusCause{{Field: "metadata.name", Message: "That name is taken."}}
	}
	if status.Reason != metav1.StatusReasonInvalid || status.Details == nil || len(status.Details.Causes) == 0 {
		return []metav1.StatusCause{{Message: status.Message}}
	}
	for _, cause := range status.Details.Causes {
		if cause.Field == "<nil>" {
			cause.Field = ""
		}
		causes = append(causes, cause)
	}
	return causes
}
