package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// state is what the last configuration has found out about a PublishedResource.
type state struct {
	resource *v1alpha1.PublishedResource
	// kind is nil if its present rules cannot run.
	kind *syncer.Kind
	// schema is the one that consumers get.
	schema, notes string
	// syncs is set if the kind that runs makes copies.
	syncs bool
	// checked is set if authorized is known.
	checked                          bool
	published, authorized, endpoints error
}

// takeOutcome is given what Publish has returned.
func (s *state) takeOutcome(result publish.Result, err error) {
	outcome, known := result.Outcomes[s.resource.Name]
	s.schema = outcome.Schema
	if !known {
		outcome.Err, s.schema = err, s.resource.Status.ResourceSchemaName
	}
	s.published = cmp.Or(s.published, outcome.Err)
	if outcome.Schema == "" {
		s.kind = nil
	}
	if s.kind != nil {
		// While a breaking change is held back, the sync goes on in a version that consumers have.
		s.kind.Exported, s.kind.Source = outcome.Exported, outcome.Source
		s.kind.Revision += fmt.Sprint(s.kind.Source, s.kind.Exported, s.kind.Related)
	}
}

// mayPass reports a failure whose end no watch would tell of.
func (s *state) mayPass() bool {
	return s.authorized != nil || s.published != nil && fault.ReasonOf(s.published, "") == ""
}

// isTroubled reports a status that does not vouch for the agent's rights under the present rules.
func isTroubled(resource *v1alpha1.PublishedResource) bool {
	conditions := resource.Status.Conditions
	return resource.Status.ObservedGeneration != resource.Generation ||
		!meta.IsStatusConditionTrue(conditions, v1alpha1.Ready) || !meta.IsStatusConditionTrue(conditions, v1alpha1.ObjectsSynced)
}

// report writes the statuses that have changed, and returns false if one could not be written.
func (c *controller) report(ctx context.Context) (ok bool) {
	ok = true
	ready := map[string]float64{}
	for _, s := range c.states {
		name := s.resource.Name
		next := *s.resource
		next.Status = s.status(c.engine.Report(name))
		ready[name] = 0
		if meta.IsStatusConditionTrue(next.Status.Conditions, v1alpha1.Ready) {
			ready[name] = 1
		}
		if equality.Semantic.DeepEqual(next.Status, s.resource.Status) {
			continue
		}
		next.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind("PublishedResource"))
		written, err := client.Send(ctx,
			c.inCluster.Verb(http.MethodPut).AbsPath(pathOf(v1alpha1.PublishedResources), name, "status"), &next)
		switch {
		case err == nil:
			if next.Status.Orphans > s.resource.Status.Orphans {
				klog.InfoS("Some copies have no original: coppice agent orphans lists them",
					"publishedResource", name, "orphans", next.Status.Orphans)
			}
			if isTroubled(written) && !isTroubled(s.resource) {
				c.reconfigure.raise() // which checks the agent's rights again
			}
			s.resource = written
		case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
			c.reconfigure.raise()
		case ctx.Err() == nil:
			klog.ErrorS(err, "Cannot write the status", "publishedResource", name)
			ok = false
		}
	}
	readyResources.Reset()
	for name, value := range ready {
		readyResources.WithLabelValues(name).Set(value)
	}
	return ok
}

func (s *state) status(report syncer.Report, running bool) v1alpha1.PublishedResourceStatus {
	old, generation := s.resource.Status, s.resource.Generation
	starting := errors.Is(report.Err, watch.ErrStarting)
	if starting && s.published == nil && s.authorized == nil {
		return old // a restart shall write nothing, and the outcome is a moment away
	}
	status := v1alpha1.PublishedResourceStatus{
		ObservedGeneration: generation, ResourceSchemaName: s.schema, Orphans: old.Orphans, Conditions: slices.Clone(old.Conditions),
	}
	// set makes a condition true, or else false with the error's own reason or with the fallback.
	set := func(condition, reason, message string, err error, fallback string) {
		const longestMessage = 8000
		next := metav1.Condition{Type: condition, Status: metav1.ConditionTrue, ObservedGeneration: generation, Reason: reason}
		if err != nil {
			next.Status, next.Reason, message = metav1.ConditionFalse, fault.ReasonOf(err, fallback), err.Error()
		}
		next.Message = strings.ToValidUTF8(message[:min(len(message), longestMessage)], "")
		meta.SetStatusCondition(&status.Conditions, next)
	}
	set(v1alpha1.Published, "Published", s.notes, s.published, "PublishingFailed")

	notRunning := fault.Problemf("NotPublished", "nothing is synced until the resource has been published")
	authorized, syncing := s.authorized, cmp.Or(s.endpoints, report.Err)
	if !s.checked {
		authorized = notRunning
	}
	if !running {
		syncing = notRunning
	}
	set(v1alpha1.Authorized, "Authorized", "", authorized, "CheckFailed")
	reason, message := "Syncing", ""
	switch {
	case s.kind == nil && s.syncs:
		reason, message = "PreviousRules", "The last rules that worked stay in force until the agent restarts."
	case s.kind == nil:
		syncing = cmp.Or(syncing, fault.Problemf("OnlyDeleting", "until the rules work, only deletions are carried out"))
	case !s.syncs:
		reason, message = "Disabled", "Only the API is published."
	}
	set(v1alpha1.Syncing, reason, message, syncing, "Unreachable")

	var failing error
	if report.Failing > 0 {
		failing = fmt.Errorf("objects that cannot be synced: %d, such as %w", report.Failing, report.Example)
	}
	set(v1alpha1.ObjectsSynced, "NoFailures", "", failing, "SyncFailed")
	set(v1alpha1.Ready, "Ready", "", cmp.Or(s.published, authorized, syncing), "NotReady")
	if running && report.Err == nil {
		status.Orphans = int64(report.Orphans)
	}
	return status
}
