package apiexport

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/schemadiff"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A definition that would damage stored objects is never published. Admission refuses the write where it can tell, and
// else the published export keeps the definition that it has. Every shard decides that again for its own objects.

// AllowsLoss reports whether an export's annotation names the schema.
func AllowsLoss(export *apis.APIExport, schema string) bool {
	return slices.Contains(strings.Split(strings.ReplaceAll(export.Annotations[apis.AllowDataLossAnnotation], " ", ""), ","), schema)
}

// replacement is a definition that is to follow that of an exported resource.
type replacement struct {
	ref        exportRef
	existing   *exportedResource
	next       *customresource.Definition
	schema     string
	allowsLoss bool
}

func (p *replacement) objects() kv.Prefix {
	return object.Bound(p.existing.resource().Group, p.existing.resource().Resource, p.ref.identity).All()
}

// verdict is what a replacement would do to stored objects.
type verdict struct {
	damage []schemadiff.Change
	// example may quote a consumer's object, so it is only for the one who makes the change.
	example error
	// ifEmpty is set if there is no damage only because there are no objects.
	ifEmpty bool
}

// judge asks other shards only about a replacement that can do damage.
func (s *Kinds) judge(r *kv.Reader, p *replacement) (none verdict, _ error) {
	if IsRootExport(p.ref.cluster, p.ref.name) {
		return none, nil
	}
	previous, err := p.ref.definition(r, p.existing)
	if err != nil {
		return none, err
	}
	if previous == nil {
		return none, customresource.ErrOutdated
	}
	damage := func(stored []string) []schemadiff.Change {
		return slices.DeleteFunc(customresource.Breaking(previous, p.next, stored...), func(change schemadiff.Change) bool {
			return change.Damage == "" || (p.allowsLoss && change.Damage != schemadiff.VersionDropped)
		})
	}
	var found verdict
	if len(damage(union(previous.VersionNames(), p.next.VersionNames()))) > 0 {
		stored, err := s.storedVersions(r, p, previous)
		if err != nil {
			return none, err
		}
		found = verdict{damage: damage(stored), ifEmpty: len(stored) == 0}
		if len(found.damage) > 0 {
			return found, nil
		}
	}
	if found.example, err = s.tryConversions(r, p, previous); found.example != nil {
		found.damage = []schemadiff.Change{{Reason: "the APIConversion fails on a stored object", Damage: schemadiff.ConversionFails}}
	}
	return found, err
}

// storedVersions returns none if no shard has an object.
func (s *Kinds) storedVersions(r *kv.Reader, p *replacement, previous *customresource.Definition) (versions []string, _ error) {
	reports, err := s.reports(r, p.ref)
	for _, report := range reports {
		switch one := report[p.existing.resource().String()]; {
		case one == nil || !one.Occupied:
		case one.Versions == nil:
			versions = union(versions, previous.VersionNames())
		default:
			versions = union(versions, one.Versions)
		}
	}
	return versions, err
}

// maxTrial bounds the objects on which a shard tries new conversions. The migration reports any other that fails.
const maxTrial = 5000

// tryConversions returns the failure of an object that the previous definition can show in all its versions.
func (s *Kinds) tryConversions(r *kv.Reader, p *replacement, previous *customresource.Definition) (failure, _ error) {
	if len(p.next.Conversions) == 0 || p.allowsLoss || (equality.Semantic.DeepEqual(previous.Conversions, p.next.Conversions) &&
		equality.Semantic.DeepEqual(previous.Outline().Spec.Versions, p.next.Outline().Spec.Versions)) {
		return nil, nil
	}
	before, errBefore := previous.Trial()
	after, errAfter := p.next.Trial()
	if err := errors.Join(errBefore, errAfter); err != nil {
		return nil, err
	}
	tried := 0
	for entry, err := range r.Scan(p.objects()) {
		tried++
		if err != nil || tried > maxTrial {
			return nil, err
		}
		stored, unreadable := s.deps.Objects.Open(r.Context(), entry)
		if unreadable != nil {
			continue // no schema can make that worse
		}
		failure = after(stored)
		if failure == nil || before(stored) != nil {
			continue
		}
		if served, err := s.serves(r, p.ref, stored.Cluster, p.existing.resource()); err != nil || served {
			return fmt.Errorf("%s in the workspace %s: %w", stored.Ref, stored.Cluster, failure), err
		}
	}
	return nil, nil
}

// maxListed bounds the changes that a message names.
const maxListed = 8

// explain names the damage, and what the provider can do.
func (v verdict) explain(p *replacement) string {
	var changes, remedies []string
	for _, change := range v.damage[:min(len(v.damage), maxListed)] {
		changes = append(changes, change.String())
	}
	if more := len(v.damage) - maxListed; more > 0 {
		changes = append(changes, fmt.Sprintf("and %d more", more))
	}
	has := func(damage schemadiff.Damage) bool {
		return slices.ContainsFunc(v.damage, func(change schemadiff.Change) bool { return change.Damage == damage })
	}
	if has(schemadiff.VersionDropped) {
		remedies = append(remedies,
			"Keep the version in the schema, beside a new stored version, until the export's condition "+apis.StorageMigrated+" is true.")
	}
	if has(schemadiff.FieldNotConverted) || has(schemadiff.ConversionFails) {
		remedies = append(remedies,
			fmt.Sprintf("An APIConversion named %s must move or preserve every such field, whatever its value.", p.schema))
	}
	if has(schemadiff.FieldRemoved) {
		remedies = append(remedies,
			fmt.Sprintf("To give up the stored values, annotate the export with %s=%s.", apis.AllowDataLossAnnotation, p.schema))
	}
	return fmt.Sprintf("the schema %s would damage stored %s (%s). %s", p.schema, p.existing.resource(),
		strings.Join(changes, "; "), strings.Join(remedies, " "))
}

// refuseDamage is judge for admission. The refusal has a cause for each change, whose type is its Damage.
func (s *Kinds) refuseDamage(r *kv.Reader, a admission.Attributes, p *replacement) error {
	if len(p.next.CheckConversions()) > 0 || p.next.Spec.Scope != p.existing.Outline.Spec.Scope {
		return nil // it is not published either, and the bindings say why
	}
	found, err := s.judge(r, p)
	if errors.Is(err, customresource.ErrOutdated) {
		return apierrors.NewConflict(a.GetResource().GroupResource(), a.GetName(), err)
	} else if err != nil || len(found.damage) == 0 {
		return err
	}
	text := found.explain(p)
	if found.example != nil {
		text += fmt.Sprintf(" It fails on %.500v", found.example)
	}
	refusal := apierrors.NewForbidden(a.GetResource().GroupResource(), a.GetName(), errors.New(text))
	for _, change := range found.damage {
		refusal.ErrStatus.Details.Causes = append(refusal.ErrStatus.Details.Causes,
			metav1.StatusCause{
				Type: metav1.CauseType(change.Damage), Field: p.schema, Message: fmt.Sprintf("%s: %s", p.existing.resource(), change),
			})
	}
	return refusal
}

// holdBack is judge for the job that publishes an export. It returns why the existing resource stays, or nothing.
func (s *Kinds) holdBack(job *jobs.Job, into *publishedExport, p *replacement) (string, error) {
	found, err := s.judge(job.Reader, p)
	var reason string
	if outage, down := errors.AsType[*kv.Outage](err); down {
		reason = fmt.Sprintf("the schema %s could damage stored %s, and %s cannot be asked", p.schema, p.existing.resource(), outage.Of)
	} else if err != nil {
		return "", err
	} else if len(found.damage) > 0 {
		reason = found.explain(p)
	}
	if reason != "" {
		// The objects may be migrated, mended or deleted, here or on another shard.
		const lookAgain = 10 * time.Second
		job.RetryAfter(lookAgain)
		job.WaitFor(p.ref.key())
	} else if found.ifEmpty {
		into.mustBeEmpty = append(into.mustBeEmpty, p.objects())
	}
	return reason, nil
}
