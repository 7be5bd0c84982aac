package object

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var (
	errNoMetadata = errors.New("the message does not start with metadata")
	errNoTarget   = errors.New("the request names no cluster and resource")
	errNoLeases   = errors.New("objects cannot have a time to live")
)

// APIError turns an error of the store into the Status that a client should
// see. Any other error is returned as it is.
func APIError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.As(err, new(*kv.MovingError)):
		return tryAgain("the workspace is being moved")
	case errors.Is(err, kv.ErrUnavailable):
		// The cause names etcd's addresses, which are no business of a tenant.
		what := "the store"
		if outage, ok := errors.AsType[*kv.Outage](err); ok {
			what = outage.Of
		}
		klog.ErrorS(err, "A request met an outage")
		if errors.Is(err, kv.ErrUnconfirmed) {
			// With Retry-After, client-go would send the write again.
			return apierrors.NewServiceUnavailable(what + " is unavailable, and " + kv.ErrUnconfirmed.Error())
		}
		return tryAgain(what + " is unavailable")
	case errors.Is(err, kv.ErrCompacted):
		// Lists and watches answer 410 themselves. Here the server had chosen the revision, for reads of its own.
		return tryAgain("the store was compacted in the middle of the request")
	case errors.Is(err, kv.ErrFull):
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInsufficientStorage, Reason: "InsufficientStorage", Message: err.Error(),
		}}
	case kv.IsDamage(err):
		return readError(err.Error())
	case errors.Is(err, memory.ErrCrowded):
		return apierrors.NewTooManyRequests(err.Error()+"; send fewer large ones at once, or read their answers faster", 1)
	case errors.Is(err, kv.ErrTooLarge):
		return apierrors.NewRequestEntityTooLargeError(err.Error())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return apierrors.NewTimeoutError("the request ended before the store had answered", 0)
	}
	return err
}

func tryAgain(cause string) error {
	unavailable := apierrors.NewServiceUnavailable(cause + "; try again")
	unavailable.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return unavailable
}
