package object

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

// An object is hidden from a provider at once, but tells watches of its leaving only when its label is removed. A list from in
// between would lack it, and the watch that follows could not know that. So a list is taken where no object is in between.

var errLeaving = errors.New("an object is leaving the virtual workspace")

// leavingPatience bounds the wait for that, so that no consumer can keep a provider from listing.
const leavingPatience = 5 * time.Second

// GetList implements storage.Interface.
func (s *Storage) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	target := TargetFrom(ctx)
	if target == nil || target.Leaving == nil || (target.Place != nil && target.Place.revision != 0) {
		return s.listPart(ctx, key, opts, list, false)
	}
	// A list of a past revision has asked for just that.
	if opts.ResourceVersionMatch == metav1.ResourceVersionMatchExact {
		return s.listPart(ctx, key, opts, list, false)
	}
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := s.listPart(ctx, key, opts, list, time.Since(start) < leavingPatience)
		switch {
		case !errors.Is(err, errLeaving):
			return err
		case opts.Predicate.Continue != "":
			return apierrors.NewResourceExpired(
				"The provided continue parameter is from before a claim was withdrawn. List again from the start.")
		}
		TargetFrom(ctx).answerTo(List).Reset()
		if target.Place != nil {
			*target.Place = Place{}
		}
		if err := sleep(ctx, pause); err != nil {
			return APIError(err)
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	ticket := accounting.From(ctx).Ticket
	ticket.Pause()
	defer ticket.Resume(ctx)
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
