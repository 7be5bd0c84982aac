package exports

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

// Outcome says what happens to an object, in kubectl's words.
type Outcome string

// The outcomes.
const (
	Created    Outcome = "created"
	Configured Outcome = "configured"
	Unchanged  Outcome = "unchanged"
)

// Request describes an export.
type Request struct {
	Name    string
	Schemas []*apisv1alpha1.APIResourceSchema
	Claims  []apis.PermissionClaim
	// Prune drops the export's other resources and claims, which are otherwise kept.
	Prune bool
	// Force publishes breaking changes too, and gives up the stored values of the fields that a version removes.
	Force bool
	// AllowDataLoss is Force, and also gives up the values that no conversion moves.
	AllowDataLoss bool
	// Timeout bounds the wait for a migration.
	Timeout time.Duration
}

// Plan is what it takes to get from the server's export to the requested one.
type Plan struct {
	Schemas  []SchemaStep
	Export   *apis.APIExport
	Outcome  Outcome
	Breaking []Break

	client *client.Client
	path   logicalcluster.Path
	force  bool
	old    *apis.APIExport // or nil
	// created are the schemas that Apply has made, and copied the conversions.
	created, copied []string
}

// SchemaStep is the schema of one resource.
type SchemaStep struct {
	Schema  *apisv1alpha1.APIResourceSchema
	Outcome Outcome
	// conversion is the schema's own, or else that of the schema which it replaces. It may be nil.
	conversion *apisv1alpha1.APIConversion
}

// Plan only reads.
func (r Request) Plan(ctx context.Context, c *client.Client, path logicalcluster.Path) (*Plan, error) {
	old, err := r.awaitMigration(ctx, c, path)
	if err != nil {
		return nil, err
	}
	p := &Plan{Export: old.DeepCopy(), Outcome: Configured, client: c, path: path, force: r.Force || r.AllowDataLoss, old: old}
	if old == nil {
		p.Export, p.Outcome = &apis.APIExport{}, Created
		p.Export.SetGroupVersionKind(apis.SchemeGroupVersion.WithKind("APIExport"))
		p.Export.Name = r.Name
	}
	for _, schema := range r.Schemas {
		if err := p.offer(ctx, schema); err != nil {
			return nil, err
		}
	}
	for _, claim := range r.Claims {
		if err := p.claim(ctx, claim); err != nil {
			return nil, err
		}
	}
	p.settleOthers(r)
	var lossy []string
	for i := 0; r.AllowDataLoss && i < len(p.Schemas); i++ {
		lossy = append(lossy, p.Schemas[i].Schema.Name)
	}
	authoring.AllowLoss(p.Export, lossy...)
	if old != nil && alike(old, p.Export) {
		p.Outcome = Unchanged
	}
	return p, nil
}

// alike compares all that the command writes.
func alike(a, b *apis.APIExport) bool {
	return equality.Semantic.DeepEqual(a.Spec, b.Spec) && maps.Equal(a.Annotations, b.Annotations)
}

func offers(resource apis.ResourceSchema, schema *apisv1alpha1.APIResourceSchema) bool {
	return resource.Group == schema.Spec.Group && resource.Name == schema.Spec.Names.Plural
}

func (p *Plan) offer(ctx context.Context, wanted *apisv1alpha1.APIResourceSchema) error {
	resources := &p.Export.Spec.Resources
	i := slices.IndexFunc(*resources, func(resource apis.ResourceSchema) bool { return offers(resource, wanted) })
	if i < 0 {
		i, *resources = len(*resources), append(*resources, apis.ResourceSchema{
			Group: wanted.Spec.Group, Name: wanted.Spec.Names.Plural, Schema: wanted.Name,
			Storage: apis.ResourceStorage{CRD: &apis.CRDStorage{}},
		})
	}
	step := SchemaStep{Schema: wanted, Outcome: Created}
	if offered := (*resources)[i].Schema; offered != wanted.Name {
		previous, isSame, err := p.compare(ctx, offered, wanted)
		if err != nil {
			return err
		}
		if isSame {
			p.Schemas = append(p.Schemas, SchemaStep{Schema: previous, Outcome: Unchanged})
			return nil
		}
		if step.conversion, err = p.conversionFor(ctx, wanted, offered); err != nil {
			return err
		}
		if err := p.noteBreaking(ctx, offered, previous, step); err != nil {
			return err
		}
		(*resources)[i].Schema = wanted.Name
	}
	switch existing, isSame, err := p.compare(ctx, wanted.Name, wanted); {
	case err != nil:
		return err
	case isSame:
		step.Schema, step.Outcome = existing, Unchanged
	case existing != nil:
		return fmt.Errorf("the APIResourceSchema %s has been edited since it was published: delete it, and export again", wanted.Name)
	}
	p.Schemas = append(p.Schemas, step)
	return nil
}

// compare returns the server's schema of that name, or nil, and whether it serves the same as the wanted one.
func (p *Plan) compare(
	ctx context.Context, name string, wanted *apisv1alpha1.APIResourceSchema,
) (*apisv1alpha1.APIResourceSchema, bool, error) {
	stored, err := client.Schemas.In(p.client, p.path).Find(ctx, name)
	if stored == nil {
		return nil, false, err
	}
	isSame, err := authoring.Same(stored, wanted)
	return stored, isSame, err
}

func (p *Plan) conversionFor(
	ctx context.Context, wanted *apisv1alpha1.APIResourceSchema, offered string,
) (*apisv1alpha1.APIConversion, error) {
	if how := wanted.Spec.Conversion; how == nil || how.Webhook != nil {
		return nil, nil
	}
	all := conversions.In(p.client, p.path)
	if own, err := all.Find(ctx, wanted.Name); own != nil || err != nil {
		return own, err
	}
	earlier, err := all.Find(ctx, offered)
	if earlier == nil {
		return nil, err
	}
	lacks := func(version string) bool {
		return !slices.ContainsFunc(wanted.Spec.Versions, func(v apisv1alpha1.APIResourceVersion) bool { return v.Name == version })
	}
	earlier.Spec.Conversions = slices.DeleteFunc(earlier.Spec.Conversions,
		func(c apisv1alpha1.APIVersionConversion) bool { return lacks(c.From) || lacks(c.To) })
	if len(earlier.Spec.Conversions) == 0 {
		return nil, nil
	}
	return earlier, nil
}

func (p *Plan) noteBreaking(ctx context.Context, offered string, previous *apisv1alpha1.APIResourceSchema, step SchemaStep) error {
	next := step.Schema
	if previous == nil {
		p.Breaking = append(p.Breaking, Break{
			Text: fmt.Sprintf("%s: its schema %s is missing, so nothing shows that consumers' objects fit the new one",
				resourceName(next), offered),
		})
		return nil
	}
	earlier, err := p.conversionFor(ctx, previous, offered)
	if err != nil {
		return err
	}
	before, errBefore := definitionOf(previous, earlier)
	after, errAfter := definitionOf(next, step.conversion)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	stored := authoring.StoredVersions(p.Export, next)
	if stored == nil {
		stored = []string{before.Spec.StorageVersion()}
	}
	for _, change := range customresource.Breaking(before, after, stored...) {
		p.Breaking = append(p.Breaking, Break{resourceName(next) + ": " + change.String(), next.Name, change.Damage})
	}
	return nil
}

// settleOthers keeps or drops what the export has and the request does not mention.
func (p *Plan) settleOthers(r Request) {
	drop := func(what, group, resource string) bool {
		if name := customresource.DefinitionName(group, resource); r.Prune {
			p.client.Say("Dropping the %s %s from the export.", what, name)
		} else {
			p.client.Say("The export keeps the %s %s, which --prune would drop.", what, name)
		}
		return r.Prune
	}
	spec := &p.Export.Spec
	spec.Resources = slices.DeleteFunc(spec.Resources, func(resource apis.ResourceSchema) bool {
		wanted := slices.ContainsFunc(r.Schemas, func(schema *apisv1alpha1.APIResourceSchema) bool { return offers(resource, schema) })
		return !wanted && drop("resource", resource.Group, resource.Name)
	})
	spec.PermissionClaims = slices.DeleteFunc(spec.PermissionClaims, func(claim apis.PermissionClaim) bool {
		return indexOfClaim(r.Claims, claim) < 0 && drop("claim on", claim.Group, claim.Resource)
	})
}
