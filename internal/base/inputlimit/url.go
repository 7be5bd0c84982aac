package inputlimit

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	maxPathBytes  = 8 << 10
	maxQueryBytes = 128 << 10
	// maxSelectorParts bounds a selector's terms and values together. Each is tried on each object.
	maxSelectorParts = 1000
)

// CheckURL must come before anything parses the selectors.
func CheckURL(u *url.URL) error {
	switch {
	case len(u.Path) > maxPathBytes:
		return tooLong("path", len(u.Path), maxPathBytes)
	case len(u.RawQuery) > maxQueryBytes:
		return tooLong("query", len(u.RawQuery), maxQueryBytes)
	case len(u.RawQuery) < maxSelectorParts:
		return nil
	}
	query := u.Query()
	for _, name := range []string{"labelSelector", "fieldSelector"} {
		for _, selector := range query[name] {
			if parts := strings.Count(selector, ",") + 1; parts > maxSelectorParts {
				return apierrors.NewBadRequest(fmt.Sprintf("the %s has %d terms and values, and the limit is %d",
					name, parts, maxSelectorParts))
			}
		}
	}
	return nil
}

func tooLong(part string, length, limit int) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusRequestURITooLong, Reason: metav1.StatusReasonBadRequest,
		Message: fmt.Sprintf("the URL's %s has %d bytes, and the limit is %d", part, length, limit),
	}}
}

// MaxBodyBytes bounds a request's body, as in kube-apiserver.
const MaxBodyBytes = 3 << 20
