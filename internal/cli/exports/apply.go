package exports

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/cli/client"
)

var conversions = client.Resource[unstructured.Unstructured](apisv1alpha1.SchemeGroupVersion.WithResource("apiconversions"))

// Apply has the server check every write, and then, unless it is a dry run, makes them.
// The export comes last, so consumers get all the new schemas or none.
func (p *Plan) Apply(ctx context.Context, dryRun bool) error {
	if err := p.write(ctx, true); err != nil || dryRun {
		return err
	}
	return p.write(ctx, false)
}

func (p *Plan) write(ctx context.Context, dryRun bool) error {
	for i, step := range p.Schemas {
		if step.Outcome == Created {
			created, err := client.Schemas.In(p.client, p.path).DryRun(dryRun).Create(ctx, step.Schema)
			if err != nil && !apierrors.IsAlreadyExists(err) { // the same command, run elsewhere, has been quicker
				return err
			} else if err == nil && !dryRun {
				p.Schemas[i].Schema = created
			}
		}
		if step.replaces != "" && len(step.Schema.Spec.Versions) > 1 && !dryRun {
			if err := p.carryConversion(ctx, step.replaces, step.Schema.Name); err != nil {
				return err
			}
		}
	}
	var err error
	written, exports := p.Export, client.Exports.In(p.client, p.path).DryRun(dryRun)
	switch p.Outcome {
	case Created:
		written, err = exports.Create(ctx, p.Export)
	case Configured:
		written, err = exports.Update(ctx, p.Export.Name, p.Export)
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		return fmt.Errorf("someone else has just changed the export %s: run the command again", p.Export.Name)
	case err != nil && strings.Contains(err.Error(), "identityHash is required"):
		return fmt.Errorf("%w: write --claim as PLURAL.GROUP, and bind another provider's resource here first, or add @HASH", err)
	case err == nil && !dryRun:
		p.Export = written
	}
	return err
}

// carryConversion copies an APIConversion, which applies only to the schema of its own name.
func (p *Plan) carryConversion(ctx context.Context, from, to string) error {
	all := conversions.In(p.client, p.path)
	old, err := all.Find(ctx, from)
	if old == nil {
		return err
	}
	if own, err := all.Find(ctx, to); own != nil || err != nil {
		return err
	}
	copied := &unstructured.Unstructured{Object: map[string]any{"spec": old.Object["spec"]}}
	copied.SetGroupVersionKind(old.GroupVersionKind())
	copied.SetName(to)
	if _, err := all.Create(ctx, copied); err != nil {
		return fmt.Errorf("the export is unchanged, since the APIConversion %s cannot be copied (%w): create one named %s, and export again", from, err, to)
	}
	p.client.Say("Copied the APIConversion %s to the new schema.", from)
	return nil
}
