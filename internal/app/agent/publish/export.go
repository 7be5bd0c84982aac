package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// Offer is what one PublishedResource wants in the export.
type Offer struct {
	// Name is that of the PublishedResource.
	Name string
	// API is nil if the kind cannot be described now. The export then keeps what it has for the offer, claims included.
	API    *API
	Claims []apis.PermissionClaim
	// AllowBreaking is the value of AllowBreakingAnnotation.
	AllowBreaking string
}

// Outcome is what has become of an offer.
type Outcome struct {
	// Schema is what consumers get now. If it is empty, only Err is set.
	Schema string
	// Exported and Source are the endpoints to sync. They are the API's, unless consumers keep an earlier schema.
	Exported, Source Endpoint
	// Err says why consumers do not get what was offered.
	Err error
}

// Result has an outcome for each offer, by its name.
type Result struct {
	Outcomes map[string]Outcome
	// Retired are the agent's resources in the export that no offer has any more, by their keys for Withdraw.
	Retired map[string]Endpoint
}

// Export is one agent's access to an APIExport. It reads and updates that export, and reads and creates schemas.
type Export struct {
	rest        rest.Interface
	name, agent string
}

// NewExport takes a config whose host is the export's workspace. It makes no request.
func NewExport(workspace *rest.Config, name, agent string) (*Export, error) {
	untyped, err := newREST(workspace)
	return &Export{untyped, name, agent}, err
}

// Publish takes the offers of all the agent's PublishedResources. If nothing has changed, it makes one read.
// Each offer that has changed is written on its own, so that a refusal concerns no other.
// After an error, call it again. A Problem of one offer is no error, and is in its outcome.
func (e *Export) Publish(ctx context.Context, offers []Offer) (Result, error) {
	export, err := e.read(ctx)
	if err != nil {
		return Result{}, err
	}
	offers = slices.SortedFunc(slices.Values(offers), func(a, b Offer) int { return cmp.Compare(a.Name, b.Name) })
	problems := map[string]error{}
	var failures error
	for _, offer := range offers {
		if offer.API == nil {
			continue
		}
		err := export.retry(ctx, func() error { return export.offer(ctx, offer, offers) })
		problems[offer.Name] = err
		if err != nil && fault.ReasonOf(err, "") == "" {
			failures = errors.Join(failures, fmt.Errorf("cannot publish %s: %w", offer.Name, err))
		}
	}
	d, err := export.draft()
	if err != nil {
		return Result{}, err
	}
	result := Result{Outcomes: map[string]Outcome{}, Retired: map[string]Endpoint{}}
	for key, held := range d.own.Entries {
		result.Retired[key] = held.Exported
	}
	for _, offer := range offers {
		outcome, held := Outcome{Err: problems[offer.Name]}, d.own.Entries[offer.Name]
		outcome.Schema = d.listed(held.resource())
		if outcome.Schema != "" {
			outcome.Exported, outcome.Source = held.Exported, held.Source
		}
		result.Outcomes[offer.Name] = outcome
		delete(result.Retired, offer.Name)
	}
	return result, failures
}

// Withdraw drops a retired resource, and the claims that only it needed. An unknown key is no error.
func (e *Export) Withdraw(ctx context.Context, key string) error {
	export, err := e.read(ctx)
	if err != nil {
		return err
	}
	return export.retry(ctx, func() error {
		d, err := export.draft()
		if err != nil {
			return err
		}
		d.remove(key)
		return export.save(ctx, d)
	})
}

// liveExport is the export as the server last returned it.
type liveExport struct {
	*Export
	current *apis.APIExport
}

func (e *Export) read(ctx context.Context) (*liveExport, error) {
	current, err := get[apis.APIExport](ctx, e.rest, e.path())
	if apierrors.IsNotFound(err) {
		return nil, fault.Problemf(ExportNotFound, "the workspace has no APIExport %s: run coppice connect again", e.name)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the APIExport %s: %w", e.name, err)
	}
	return &liveExport{e, current}, nil
}

func (e *Export) path() string { return pathOf(apis.SchemeGroupVersion) + "/apiexports/" + e.name }

func (l *liveExport) draft() (*draft, error) { return newDraft(l.current, l.agent) }

// retry repeats an edit on a fresh copy for as long as others write the export first.
func (l *liveExport) retry(ctx context.Context, edit func() error) error {
	isStale := false
	return retry.RetryOnConflict(wait.Backoff{Steps: 8, Duration: 10 * time.Millisecond, Factor: 2, Jitter: 1}, func() error {
		if isStale {
			fresh, err := l.read(ctx)
			if err != nil {
				return err
			}
			l.current = fresh.current
		}
		isStale = true
		return edit()
	})
}

// save writes a draft, if it changes anything.
func (l *liveExport) save(ctx context.Context, d *draft) error {
	if err := d.finish(); err != nil {
		return err
	}
	if equality.Semantic.DeepEqual(d.Spec, l.current.Spec) && maps.Equal(d.Annotations, l.current.Annotations) {
		return nil
	}
	// Warnings have been heard in a dry run.
	written, err := client.Send(ctx, l.rest.Put().AbsPath(l.path()).WarningHandler(rest.NoWarnings{}), d.APIExport)
	if err != nil {
		return refusal(err, ExportRefused)
	}
	l.current = written
	return nil
}

// refusal makes a Problem of an answer that a retry would not change.
func refusal(err error, reason string) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsRequestEntityTooLargeError(err) {
		return fault.Problemf(reason, "%.2000v", err)
	}
	return err
}
