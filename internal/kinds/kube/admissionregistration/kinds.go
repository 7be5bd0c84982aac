package admissionregistration

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	Jobs     *jobs.Queue
	Catalog  *catalog.Catalog
	// Authorizer runs the whole chain of authorization for the workspace in its context.
	Authorizer authorizer.Authorizer
}

// Kinds are the typed stores of the group.
type Kinds struct {
	MutatingWebhooks   *object.TypedStore[v1.MutatingWebhookConfiguration]
	ValidatingWebhooks *object.TypedStore[v1.ValidatingWebhookConfiguration]
	MutatingPolicies   *object.TypedStore[v1.MutatingAdmissionPolicy]
	MutatingBindings   *object.TypedStore[v1.MutatingAdmissionPolicyBinding]
	ValidatingPolicies *object.TypedStore[v1.ValidatingAdmissionPolicy]
	ValidatingBindings *object.TypedStore[v1.ValidatingAdmissionPolicyBinding]

	deps         Deps
	typeChecking jobs.Kind
}

// Install serves the six kinds.
func Install(deps Deps) (*Kinds, error) {
	k := &Kinds{
		MutatingWebhooks:   newTable[v1.MutatingWebhookConfiguration](deps, "mutatingwebhookconfigurations"),
		ValidatingWebhooks: newTable[v1.ValidatingWebhookConfiguration](deps, "validatingwebhookconfigurations"),
		MutatingPolicies:   newTable[v1.MutatingAdmissionPolicy](deps, "mutatingadmissionpolicies"),
		MutatingBindings:   newTable[v1.MutatingAdmissionPolicyBinding](deps, "mutatingadmissionpolicybindings"),
		ValidatingPolicies: newTable[v1.ValidatingAdmissionPolicy](deps, "validatingadmissionpolicies"),
		ValidatingBindings: newTable[v1.ValidatingAdmissionPolicyBinding](deps, "validatingadmissionpolicybindings"),
		deps:               deps,
	}
	k.markTrustedWebhooks()
	return k, errors.Join(
		k.serveMutatingWebhooks(), k.serveValidatingWebhooks(),
		k.serveMutatingPolicies(), k.serveMutatingBindings(),
		k.serveValidatingPolicies(), k.serveValidatingBindings(),
	)
}

// Resources returns the six resources.
func (k *Kinds) Resources() []object.Resource {
	return []object.Resource{
		k.MutatingPolicies.Resource, k.MutatingBindings.Resource, k.MutatingWebhooks.Resource,
		k.ValidatingPolicies.Resource, k.ValidatingBindings.Resource, k.ValidatingWebhooks.Resource,
	}
}

type objectOf[T any] interface {
	*T
	object.Object
}

func newTable[T any, P objectOf[T]](deps Deps, plural string) *object.TypedStore[T] {
	return object.NewTypedStore[T, P](deps.Objects, object.BuiltIn(v1.GroupName, plural), object.ProtobufCodec{Version: "v1"})
}

// serve adds what the six kinds share. An object's generation counts the changes to what spec returns.
func serve[T any, P objectOf[T], S any](deps Deps, singular string, spec func(*T) S, kind builtin.Kind[T]) error {
	kind.GroupVersion, kind.RequireResourceVersion = v1.SchemeGroupVersion, true
	kind.Names = descriptor.Names{Plural: kind.Store.Resource.Name, Singular: singular, Categories: []string{"api-extensions"}}
	own, cells := kind.Behaviour, kind.Cells
	kind.Columns = append(kind.Columns, builtin.AgeColumn)
	kind.Cells = func(obj *T) []any { return append(cells(obj), builtin.Age(P(obj))) }
	kind.Prepare = func(ctx context.Context, next, old *T) {
		if own.Prepare != nil {
			own.Prepare(ctx, next, old)
		}
		if old == nil {
			P(next).SetGeneration(1)
		} else if !equality.Semantic.DeepEqual(spec(next), spec(old)) {
			P(next).SetGeneration(P(old).GetGeneration() + 1)
		}
	}
	kind.Validate = func(ctx context.Context, next, old *T) field.ErrorList {
		errs := apivalidation.ValidateObjectMetaAccessor(P(next), false, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
		if old != nil && equality.Semantic.DeepEqual(spec(next), spec(old)) {
			return errs // a change of labels or finalizers compiles nothing
		}
		return append(errs, own.Validate(ctx, next, old)...)
	}
	return kinds.Serve(deps.Registry, catalog.Content, kind)
}

func column(name, kind, description string) metav1.TableColumnDefinition {
	return metav1.TableColumnDefinition{Name: name, Type: kind, Description: description}
}

const unsetCell = "<unset>"

func paramKindCell(kind *v1.ParamKind) string {
	if kind == nil {
		return unsetCell
	}
	return kind.APIVersion + "/" + kind.Kind
}

func paramRefCell(ref *v1.ParamRef) string {
	switch {
	case ref == nil:
		return unsetCell
	case ref.Name == "":
		return ref.Selector.String()
	case ref.Namespace == "":
		return "*/" + ref.Name
	}
	return fmt.Sprintf("%s/%s", ref.Namespace, ref.Name)
}
