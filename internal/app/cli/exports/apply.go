package exports

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/resources/schemadiff"
)

var conversions = client.Resource[apisv1alpha1.APIConversion](apisv1alpha1.SchemeGroupVersion.WithResource("apiconversions"))

// Check has the server try every write without keeping it.
func (p *Plan) Check(ctx context.Context) error {
	if err := p.refusal(); err != nil {
		return err
	}
	if err := p.createSchemas(ctx, true); err != nil {
		return err
	}
	// The server would judge a schema without the conversion that Apply is going to copy.
	if slices.ContainsFunc(p.Schemas, func(step SchemaStep) bool { return step.Outcome != Created && step.needsCopy() }) {
		return nil
	}
	return p.tryExport(ctx)
}

// Apply makes the writes, once all have passed Check. The export comes last, so consumers get all the new schemas or none.
func (p *Plan) Apply(ctx context.Context) error {
	if err := p.Check(ctx); err != nil {
		return err
	}
	if err := p.createSchemas(ctx, false); err != nil {
		return err
	}
	err := p.carryConversions(ctx)
	if err == nil {
		// The server compares only schemas that exist, so it may object now.
		err = p.tryExport(ctx)
	}
	if err != nil {
		for _, name := range p.created {
			err = errors.Join(err, client.Schemas.In(p.client, p.path).Delete(context.WithoutCancel(ctx), name))
		}
		for _, name := range p.copied {
			err = errors.Join(err, conversions.In(p.client, p.path).Delete(context.WithoutCancel(ctx), name))
		}
		return err
	}
	written, _, err := p.writeExport(ctx, false)
	if err == nil {
		p.Export = written
	}
	return err
}

func (p *Plan) refusal() error {
	if len(p.Breaking) > 0 && !p.force {
		return breakingError(p.Breaking)
	}
	return nil
}

func (p *Plan) createSchemas(ctx context.Context, dryRun bool) error {
	for i, step := range p.Schemas {
		if step.Outcome != Created {
			continue
		}
		switch created, err := client.Schemas.In(p.client, p.path).DryRun(dryRun).Create(ctx, step.Schema); {
		case apierrors.IsAlreadyExists(err): // the same command, run elsewhere, has been quicker
		case err != nil:
			return err
		case !dryRun:
			p.Schemas[i].Schema, p.created = created, append(p.created, created.Name)
		}
	}
	return nil
}

// tryExport adds what only the server knows: consumers keep the resources of a deleted export, and those that an export has dropped.
func (p *Plan) tryExport(ctx context.Context) error {
	_, breaking, err := p.writeExport(ctx, true)
	if damage := damageIn(err); len(damage) > 0 {
		removes := !slices.ContainsFunc(damage, func(b Break) bool { return b.damage != schemadiff.FieldRemoved })
		if p.force && removes && !apiexport.AllowsLoss(p.Export, damage[0].schema) {
			authoring.AllowLoss(p.Export, damage[0].schema)
			return p.tryExport(ctx)
		}
		p.Breaking = damage
		return breakingError(damage)
	} else if err != nil {
		return err
	}
	if len(p.Breaking) == 0 {
		p.Breaking = breaking
	}
	return p.refusal()
}

// writeExport keeps the server's warnings of breaking changes from the user, and returns them.
func (p *Plan) writeExport(ctx context.Context, dryRun bool) (*apis.APIExport, []Break, error) {
	exports := client.Exports.In(p.client, p.path).DryRun(dryRun)
	request := exports.Request(http.MethodPost)
	switch p.Outcome {
	case Unchanged:
		return p.Export, nil, nil
	case Configured:
		request = exports.Request(http.MethodPut).Name(p.Export.Name)
	}
	heard := &warnings{others: p.client.Config.WarningHandler}
	written, err := client.Send(ctx, request.WarningHandler(heard), p.Export)
	if apierrors.IsConflict(err) && p.old != nil {
		// The server writes the status while it migrates.
		now, errNow := exports.Get(ctx, p.Export.Name)
		if errNow == nil && now.ResourceVersion != p.Export.ResourceVersion && alike(now, p.old) {
			now.Spec, now.Annotations = p.Export.Spec, p.Export.Annotations
			p.Export = now
			return p.writeExport(ctx, dryRun)
		}
	}
	switch {
	case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err):
		err = fmt.Errorf("someone else has just changed the export %s: run the command again", p.Export.Name)
	case err != nil && strings.Contains(err.Error(), "identityHash is required"):
		err = fmt.Errorf("%w: write --claim as PLURAL.GROUP, and bind another provider's resource here first, or add @HASH", err)
	}
	return written, heard.breaking, err
}

type warnings struct {
	breaking []Break
	others   rest.WarningHandler
}

func (w *warnings) HandleWarningHeader(code int, agent, text string) {
	if strings.Contains(text, "breaking change") {
		w.breaking = append(w.breaking, Break{Text: strings.TrimPrefix(text, "breaking change to ")})
	} else {
		w.others.HandleWarningHeader(code, agent, text)
	}
}

func (s SchemaStep) needsCopy() bool {
	return s.conversion != nil && s.conversion.Name != s.Schema.Name
}

// carryConversions copies APIConversions, each of which applies only to the schema of its own name.
func (p *Plan) carryConversions(ctx context.Context) error {
	for _, step := range p.Schemas {
		if !step.needsCopy() {
			continue
		}
		copied := &apisv1alpha1.APIConversion{TypeMeta: step.conversion.TypeMeta, Spec: step.conversion.Spec}
		copied.Name = step.Schema.Name
		if _, err := conversions.In(p.client, p.path).Create(ctx, copied); err != nil {
			return fmt.Errorf("the export is unchanged, since the APIConversion %s cannot be copied (%w): "+
				"create one named %s, and export again", step.conversion.Name, err, copied.Name)
		}
		p.copied = append(p.copied, copied.Name)
		p.client.Say("Copied the APIConversion %s to the new schema.", step.conversion.Name)
	}
	return nil
}
