package syncer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// failure is the state of an original whose last pass has failed.
type failure struct {
	attempts int
	retry    *time.Timer
	// cause is set once the failure is more than a hiccup.
	cause error
}

const (
	firstRetry, longestRetry = 10 * time.Millisecond, 5 * time.Minute
	// reminder is how often a failure is looked at that only a change can end, so that its event does not expire.
	reminder = 20 * time.Minute
	// hiccups is the number of attempts for which an error without a known cause goes unreported.
	hiccups = 6
)

// noteOutcome arranges the retry of a failed pass, and reports whether its failure is news.
func (k *runningKind) noteOutcome(t task, err error) (news bool) {
	f := k.failing[t.Ref]
	if f != nil {
		f.retry.Stop()
	}
	if err == nil {
		if f != nil {
			delete(k.failing, t.Ref)
			k.engine.Changed()
		}
		return false
	}
	if f == nil {
		f = &failure{}
		k.failing[t.Ref] = f
	}
	reason := fault.ReasonOf(err, "")
	pause := wait.Jitter(min(firstRetry<<min(f.attempts, 20), longestRetry), 0.2)
	if onlyChangeEnds(err) {
		pause = reminder
	}
	f.attempts++
	f.retry = time.AfterFunc(pause, func() { k.wake(t.Ref, background) })
	if reason == "" && f.attempts <= hiccups {
		return false
	}
	news = f.cause == nil || reason != fault.ReasonOf(f.cause, "")
	f.cause = err
	k.engine.Changed()
	return news
}

// onlyChangeEnds reports a failure whose every cause is watched: the original, the rules, or the consumer's binding.
func onlyChangeEnds(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(part error) bool { return !onlyChangeEnds(part) })
	}
	_, untold := errors.AsType[eventError](err)
	return untold && apierrors.IsForbidden(err) ||
		slices.Contains([]string{rules.Failed, claimNotAccepted, invalidAnnotation, confine.NotAllowed}, fault.ReasonOf(err, ""))
}

// Report is the state of one kind.
type Report struct {
	// Err is nil if all its watches work. It is watch.ErrStarting until that is known.
	Err error
	// ClusterErr is the same for the watch of the copies alone.
	ClusterErr error
	// Orphans is valid only if Err is nil.
	Orphans int
	// Failing counts the originals that cannot be synced, and Example tells of one.
	Failing int
	Example error
}

// Report returns false for a kind that is not running.
func (e *Engine) Report(name string) (report Report, running bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	k := e.kinds[name]
	if k == nil {
		return report, false
	}
	report.Err, report.ClusterErr = k.health(), k.copyWatch.Err()
	for original := range k.copies {
		if _, known := k.locate(original.Ref); known.uid != original.UID && k.deleted[original.Ref].uid != original.UID {
			report.Orphans++
		}
	}
	var first Ref
	for ref, f := range k.failing {
		if f.cause == nil {
			continue
		}
		report.Failing++
		if report.Example == nil || ref.String() < first.String() {
			first, report.Example = ref, fmt.Errorf("%s: %w", ref, f.cause)
		}
	}
	observeKind(name, len(k.copies), report)
	return report, true
}

func (k *runningKind) health() error {
	var failures []error
	starting := false
	check := func(w *watch.Watch, what string) {
		if err := w.Err(); errors.Is(err, watch.ErrStarting) {
			starting = true
		} else if err != nil {
			failures = append(failures, fmt.Errorf("cannot watch %s: %w", what, err))
		}
	}
	check(k.copyWatch, "the service cluster")
	for _, url := range slices.Sorted(maps.Keys(k.shards)) {
		check(k.shards[url].watch, "the endpoint "+url)
	}
	for _, rule := range k.Rules.Related {
		for _, url := range append(slices.Sorted(maps.Keys(k.shards)), "") {
			s := scope{url, rule.Resources[v1alpha1.Workspace], ""}
			if url == "" {
				s.resource = rule.Resources[v1alpha1.Service]
			}
			if watched := k.engine.interests.scopes[s]; watched != nil && len(failures) == 0 {
				check(watched.watch, s.String())
			}
		}
	}
	if starting && len(failures) == 0 {
		return watch.ErrStarting
	}
	return errors.Join(failures...)
}
