package publish

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

var schemasPath = pathOf(apisv1alpha1.SchemeGroupVersion) + "/apiresourceschemas"

// admit creates a schema that the export does not list yet, and returns a Problem if consumers may not get it.
// It then leaves in kept, which is the entry that they have, a version that can still be synced.
func (l *liveExport) admit(ctx context.Context, offer Offer, next entry, kept *entry) error {
	d, err := l.draft()
	if err != nil {
		return err
	}
	if d.listed(next.resource()) != "" {
		if err := l.compare(ctx, offer, kept); err != nil {
			return err
		}
	}
	if err := l.createSchema(ctx, offer.API.Schema); err != nil {
		return err
	}
	d.accept(offer, next)
	return l.dryRun(ctx, offer, d)
}

func (l *liveExport) compare(ctx context.Context, offer Offer, kept *entry) error {
	previous, err := get[apisv1alpha1.APIResourceSchema](ctx, l.rest, schemasPath, kept.Schema)
	if apierrors.IsNotFound(err) {
		return nil // the server still has what it said, and compares that in the dry run
	} else if err != nil {
		return fmt.Errorf("cannot read the schema %s: %w", kept.Schema, err)
	}
	before, errBefore := apiexport.DefinitionOf(previous)
	after, errAfter := apiexport.DefinitionOf(offer.API.Schema)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	kept.followSource(before, offer.API)
	if before.Spec.Scope != after.Spec.Scope {
		return scopeProblem(offer)
	}
	stored := authoring.StoredVersions(l.current, previous)
	if stored == nil {
		stored = []string{before.Spec.StorageVersion()}
	}
	var changes []string
	for _, change := range customresource.Breaking(before, after, stored...) {
		changes = append(changes, change.String())
	}
	return breakingProblem(offer, changes)
}

// followSource moves an entry to a version that both its schema and the API have, if the API has dropped its own.
func (e *entry) followSource(held *customresource.Definition, api *API) {
	if _, remains := api.sources[e.Exported.Resource.Version]; remains {
		return
	}
	for _, version := range held.Spec.Versions {
		source, shared := api.sources[version.Name]
		if shared && source.Resource.GroupResource() == e.Source.Resource.GroupResource() {
			e.Source, e.Exported = source, endpointOf(&held.Spec, &version)
			return
		}
	}
}

func (l *liveExport) createSchema(ctx context.Context, schema *apisv1alpha1.APIResourceSchema) error {
	_, err := get[metav1.PartialObjectMetadata](ctx, l.rest, schemasPath, schema.Name)
	if apierrors.IsNotFound(err) {
		_, err = client.Send(ctx, l.rest.Post().AbsPath(schemasPath), schema)
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return refusal(err, SchemaRefused)
}

// dryRun adds what only the server knows: which objects are stored, and what consumers keep of resources that the export has dropped.
func (l *liveExport) dryRun(ctx context.Context, offer Offer, d *draft) error {
	if err := d.finish(); err != nil {
		return err
	}
	var heard warnings
	_, err := client.Send(ctx, l.rest.Put().AbsPath(l.path()).Param("dryRun", metav1.DryRunAll).WarningHandler(&heard), d.APIExport)
	switch {
	case err != nil && strings.Contains(err.Error(), "would damage stored"):
		return refusal(err, BreakingChange)
	case err != nil:
		return refusal(err, ExportRefused)
	case heard.newScope:
		return scopeProblem(offer)
	}
	return breakingProblem(offer, heard.changes)
}

type warnings struct {
	changes  []string
	newScope bool
}

func (w *warnings) HandleWarningHeader(_ int, _, text string) {
	if change, isBreaking := strings.CutPrefix(text, "breaking change to "); isBreaking {
		w.changes = append(w.changes, change)
	}
	w.newScope = w.newScope || strings.Contains(text, "a new scope")
}

// breakingProblem is nil if there are no changes, or if the offer allows them.
func breakingProblem(offer Offer, changes []string) error {
	name := offer.API.Schema.Name
	if len(changes) == 0 || offer.AllowBreaking == name {
		return nil
	}
	return fault.Problemf(BreakingChange, "consumers keep their schema, since the new one would break them (%s). "+
		"Undo that, or publish it and give up the values of removed fields by annotating the PublishedResource with %s=%s",
		summary(changes), AllowBreakingAnnotation, name)
}

func scopeProblem(offer Offer) error {
	return fault.Problemf(BreakingChange, "consumers keep their schema, since a new scope would strand their %s. "+
		"Undo that, or publish it under another name with a projection", offer.API.Exported.Resource.GroupResource())
}
