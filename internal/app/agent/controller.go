package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/metadata"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

// controller publishes the PublishedResources, tells the engine what to sync, and reports on both. One goroutine does all of that.
type controller struct {
	*term
	// reconfigure wakes that goroutine, as reportAgain does.
	reconfigure signal
	// groups has as its keys the API groups that any PublishedResource has named.
	groups sync.Map

	exportWatch *watch.Watch
	export      *publish.Export
	exportName  apis.ExportReference
	// kinds are those that the engine runs. A PublishedResource that stops working keeps its last one.
	kinds  map[string]*syncer.Kind
	states []*state
}

var crds = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")

// signal holds at most one wake-up.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (c *controller) run(ctx context.Context) error {
	defer readyResources.Reset()
	return c.lead(ctx, c.follow, c.loop)
}

func (c *controller) follow(ctx context.Context, cluster, workspace metadata.Interface) {
	c.reconfigure.follow(ctx, cluster.Resource(v1alpha1.PublishedResources), watch.Options{
		Name: "PublishedResources", Changed: c.onPublishedResource(),
	})
	c.reconfigure.follow(ctx, cluster.Resource(crds), watch.Options{Name: "CRDs", Changed: c.onCRD})
	c.reconfigure.follow(ctx, workspace.Resource(endpointSlices), watch.Options{Name: "the endpoint slice", Fields: named(c.Slice)})
}

func named(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// follow raises the signal after each change, and when an outage begins or ends.
func (s signal) follow(ctx context.Context, resource metadata.ResourceInterface, options watch.Options) *watch.Watch {
	options.Listed, options.Health = func([]*watch.Object) { s.raise() }, func(error) { s.raise() }
	if options.Changed == nil {
		options.Changed = func(*watch.Object, bool) { s.raise() }
	}
	return watch.Start(ctx, resource, options)
}

func (c *controller) onCRD(crd *watch.Object, _ bool) {
	_, group, _ := strings.Cut(crd.Name, ".")
	if _, matters := c.groups.Load(group); matters {
		c.reconfigure.raise()
	}
}

// onPublishedResource passes over the changes of a status, which are the agent's own.
func (c *controller) onPublishedResource() func(*watch.Object, bool) {
	seen := map[string]string{}
	return func(resource *watch.Object, deleted bool) {
		content := fmt.Sprint(resource.UID, resource.Generation, resource.Labels, resource.Annotations)
		if deleted || seen[resource.Name] != content {
			c.reconfigure.raise()
		}
		seen[resource.Name] = content
		if deleted {
			delete(seen, resource.Name)
		}
	}
}

func (c *controller) loop(ctx context.Context) {
	const (
		firstRetry, longestRetry = 100 * time.Millisecond, 15 * time.Second
		// settled is how long a Problem is retried after a change, since a cluster's discovery lags behind its CRDs.
		settled = 2 * time.Second
		// calm is the least time between two reports.
		calm = 200 * time.Millisecond
	)
	var retry, report <-chan time.Time
	for pause := firstRetry; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.reportAgain:
			if report == nil {
				report = time.After(calm)
			}
			continue
		case <-report:
			report = nil
			if !c.report(ctx) {
				report = time.After(longestRetry)
			}
			continue
		case <-c.reconfigure:
			pause = firstRetry
		case <-retry:
			pause = min(2*pause, longestRetry)
		}
		err := c.configure(ctx)
		c.noteOutage(ctx, err)
		retry = nil
		for _, s := range c.states {
			if s.mayPass() || s.published != nil && pause < settled {
				retry = time.After(pause)
			}
		}
		if reported := c.report(ctx); err != nil || !reported {
			retry = time.After(pause)
		}
	}
}

// configure returns the errors that concern no single PublishedResource. What is running goes on, whatever fails.
func (c *controller) configure(ctx context.Context) error {
	slice, errSlice := c.slice(ctx)
	var urls []string
	var errURLs error
	if errSlice == nil {
		urls, errURLs = urlsIn(slice)
		c.engine.SetEndpoints(ctx, urls)
	}
	resources, err := c.publishedResources(ctx)
	if err != nil {
		return err
	}

	states, offers := make([]*state, len(resources)), make([]publish.Offer, len(resources))
	for i := range resources {
		s := &state{resource: &resources[i], endpoints: errURLs}
		states[i], offers[i] = s, publish.Offer{
			Name: s.resource.Name, AllowBreaking: s.resource.Annotations[publish.AllowBreakingAnnotation],
		}
		c.groups.Store(s.resource.Spec.Resource.APIGroup, nil)
		for _, related := range s.resource.Spec.Related {
			c.groups.Store(related.Group, nil)
			c.groups.Store(related.Projection.Group, nil)
		}
		s.kind, offers[i].API, s.published = c.kindOf(ctx, s.resource)
		if s.published != nil {
			s.kind, offers[i].API = nil, nil
			continue
		}
		offers[i].Claims, s.notes = s.kind.Claims(c.Name), strings.Join(offers[i].API.Notes, "; ")
	}
	result, err := publish.Result{}, errSlice
	if err == nil {
		result, err = c.publish(ctx, slice, offers)
	}
	kinds := map[string]*syncer.Kind{}
	for _, s := range states {
		s.takeOutcome(result, err)
		kind := cmp.Or(s.kind, c.kinds[s.resource.Name])
		if outcome := result.Outcomes[s.resource.Name]; kind == nil && outcome.Schema != "" {
			var errKind error
			kind, errKind = c.removalKind(ctx, s.resource, outcome.Source, outcome.Exported)
			err = errors.Join(err, errKind)
		}
		if kind != nil {
			kinds[s.resource.Name], s.syncs = kind, kind.Rules.Syncs
		}
	}
	c.states = states
	if errRights := c.authorize(ctx, kinds); errRights != nil {
		return errors.Join(err, errRights)
	}
	c.kinds = kinds
	c.engine.SetKinds(ctx, kinds)
	return errors.Join(err, errURLs, c.retire(ctx, result.Retired, urls, errURLs == nil))
}

// retire lets go of the originals of resources whose PublishedResources have gone, and then takes those out of the export.
func (c *controller) retire(ctx context.Context, retired map[string]publish.Endpoint, urls []string, allURLs bool) (failures error) {
	// One that is not published yet may be the same under a new name.
	awaited := slices.ContainsFunc(c.states, func(s *state) bool { return s.schema == "" })
	for key, endpoint := range retired {
		err := syncer.Abandon(ctx, c.workspace(), c.Name, endpoint.Resource, urls)
		if err == nil && allURLs && !awaited {
			err = c.export.Withdraw(ctx, key)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot withdraw %s: %w", endpoint.Resource.GroupResource(), err))
		}
	}
	return failures
}

func (c *controller) publish(
	ctx context.Context, slice *apisv1alpha1.APIExportEndpointSlice, offers []publish.Offer,
) (publish.Result, error) {
	if c.export == nil || c.exportName != slice.Spec.Export {
		config := c.exportWorkspace(slice)
		workspace, errClient := metadata.NewForConfig(config)
		export, errExport := publish.NewExport(config, slice.Spec.Export.Name, c.Name)
		if err := errors.Join(errClient, errExport); err != nil {
			return publish.Result{}, err
		}
		if c.exportWatch != nil {
			c.exportWatch.Stop()
		}
		c.export, c.exportName = export, slice.Spec.Export
		c.exportWatch = c.reconfigure.follow(ctx, workspace.Resource(apis.SchemeGroupVersion.WithResource("apiexports")),
			watch.Options{Name: "the export", Fields: named(slice.Spec.Export.Name)})
	}
	return c.export.Publish(ctx, offers)
}

// authorize gets the agent the rights that the kinds need in the service cluster, and notes those that it lacks.
func (c *controller) authorize(ctx context.Context, kinds map[string]*syncer.Kind) error {
	var needs []rights.Need
	for _, kind := range kinds {
		needs = append(needs, kind.Needs()...)
	}
	if err := c.rights.Grant(ctx, needs); err != nil {
		return err
	}
	for _, s := range c.states {
		kind := kinds[s.resource.Name]
		s.checked = kind != nil
		if s.checked && isTroubled(s.resource) {
			s.authorized = c.rights.Check(ctx, kind.Needs())
		}
	}
	return nil
}
