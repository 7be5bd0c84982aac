package exports

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/manifest"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

const crdKind = "CustomResourceDefinition"

// Schemas returns one for each CRD among the objects, named by its content. It needs no server.
// The user is told of what is skipped through note.
func Schemas(
	ctx context.Context, objects []*manifest.Object, note func(format string, args ...any),
) ([]*apisv1alpha1.APIResourceSchema, error) {
	var schemas []*apisv1alpha1.APIResourceSchema
	type origin struct{ where, schema string }
	seen := map[string]origin{}
	for _, object := range objects {
		if !strings.EqualFold(object.Kind, crdKind) && !strings.HasPrefix(object.APIVersion, apiextensionsv1.GroupName) {
			note("Skipped %s %q (%s), which is not a CRD.", object.Kind, object.Name, object.Where())
			continue
		}
		crd, err := readCRD(ctx, object)
		if err != nil {
			return nil, err
		}
		schema, err := authoring.SchemaOf(crd)
		if err != nil {
			return nil, object.Errorf("", "%w", err)
		}
		switch first, repeated := seen[crd.Name]; {
		case !repeated:
			seen[crd.Name], schemas = origin{object.Where(), schema.Name}, append(schemas, schema)
		case first.schema == schema.Name:
			note("Skipped the CRD %s (%s), which repeats an earlier one.", crd.Name, object.Where())
		default:
			return nil, object.Errorf("", "the CRD %s differs from the one of that name at %s: remove one", crd.Name, first.where)
		}
	}
	if len(schemas) == 0 {
		return nil, errors.New("the input has no CustomResourceDefinition: check the argument of -f")
	}
	return schemas, nil
}

func readCRD(ctx context.Context, object *manifest.Object) (*crdtypes.CustomResourceDefinition, error) {
	if want := apiextensionsv1.SchemeGroupVersion.String(); object.APIVersion != want {
		return nil, object.Errorf("apiVersion", "a CRD of %q cannot be read: convert it to %s", object.APIVersion, want)
	}
	if object.Kind != crdKind {
		return nil, object.Errorf("kind", "%s has no kind %q: write %s", apiextensionsv1.GroupName, object.Kind, crdKind)
	}
	crd := &crdtypes.CustomResourceDefinition{}
	if err := object.Decode(crd); err != nil {
		return nil, err
	}
	// A CRD that was saved from a cluster has that cluster's status and metadata.
	crd.Status, crd.ObjectMeta = apiextensionsv1.CustomResourceDefinitionStatus{}, metav1.ObjectMeta{
		Name: crd.Name, Annotations: authoring.Carried(crd.Annotations),
	}
	crd.Default()
	problems := authoring.Unshareable(crd)
	if len(problems) == 0 {
		problems = customresource.Validate(ctx, crd, nil)
	}
	if len(problems) == 0 {
		return crd, nil
	}
	slices.SortStableFunc(problems, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) }) // they come in a map's order
	first, more := *problems[0], ""
	first.Field = asWritten.Replace(first.Field)
	if _, isText := first.BadValue.(string); !isText {
		first.BadValue = field.OmitValueType{} // which may be a whole schema
	}
	if len(problems) > 1 {
		more = fmt.Sprintf(" (and %d more)", len(problems)-1)
	}
	return nil, object.Errorf(first.Field, "%w%s", &first, more)
}

// The upstream validation moves what all versions have in common to the top, and names it there.
var asWritten = strings.NewReplacer(
	"spec.validation.", "spec.versions[0].schema.",
	"spec.subresources.", "spec.versions[0].subresources.",
	"spec.additionalPrinterColumns[", "spec.versions[0].additionalPrinterColumns[",
	"spec.selectableFields[", "spec.versions[0].selectableFields[",
)
