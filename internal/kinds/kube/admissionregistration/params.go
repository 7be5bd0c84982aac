package admissionregistration

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var paramKindPath, paramRefPath = specPath.Child("paramKind"), specPath.Child("paramRef")

func same[T any](a, b *T) bool { return equality.Semantic.DeepEqual(a, b) }

func validateParamKind(kind *v1.ParamKind) (errs field.ErrorList) {
	if kind == nil {
		return nil
	}
	check := func(path *field.Path, value, lead string, problems []string) {
		if len(problems) > 0 {
			errs = append(errs, field.Invalid(path, value, lead+strings.Join(problems, ",")))
		}
	}
	path := paramKindPath.Child("apiVersion")
	switch parsed, err := schema.ParseGroupVersion(kind.APIVersion); {
	case kind.APIVersion == "":
		errs = required(path, "")
	case err != nil:
		errs = append(errs, field.Invalid(path, kind.APIVersion, err.Error()))
	default:
		if parsed.Group != "" {
			check(path, parsed.Group, "", validation.IsDNS1123Subdomain(parsed.Group))
		}
		if parsed.Version == "" {
			errs = append(errs, field.Invalid(path, kind.APIVersion, "version must be specified"))
		} else {
			check(path, parsed.Version, "", validation.IsDNS1035Label(parsed.Version))
		}
	}
	path = paramKindPath.Child("kind")
	if kind.Kind == "" {
		return append(errs, field.Required(path, ""))
	}
	check(path, kind.Kind, "may have mixed case, but should otherwise match: ", validation.IsDNS1035Label(strings.ToLower(kind.Kind)))
	return errs
}

func validateParamRef(ref *v1.ParamRef) field.ErrorList {
	if ref == nil {
		return nil
	}
	const exclusive = "name and selector are mutually exclusive"
	name, selector := paramRefPath.Child("name"), paramRefPath.Child("selector")
	errs := invalid(name, ref.Name, content.IsPathSegmentName(ref.Name))
	switch {
	case ref.Name != "" && ref.Selector != nil:
		errs = append(errs, field.Forbidden(name, exclusive))
		errs = append(errs, validateSelector(selector, ref.Selector)...)
		errs = append(errs, field.Forbidden(selector, exclusive))
	case ref.Selector != nil:
		errs = validateSelector(selector, ref.Selector)
	case ref.Name == "":
		errs = append(errs, field.Required(paramRefPath, "one of name or selector must be specified"))
	}
	action := paramRefPath.Child("parameterNotFoundAction")
	if ref.ParameterNotFoundAction == nil || *ref.ParameterNotFoundAction == "" {
		return append(errs, field.Required(action, ""))
	}
	return append(errs, oneOf(action, ref.ParameterNotFoundAction, v1.DenyAction, v1.AllowAction)...)
}

// A policy can quote its parameters in its messages. So whoever names them must be able to read them.

func (k *Kinds) authorizeParamKind(ctx context.Context, kind *v1.ParamKind) field.ErrorList {
	if kind == nil {
		return nil
	}
	return k.requireGet(ctx, paramKindPath, kind, wildcard, wildcard,
		fmt.Sprintf(`must have "get" permission on all objects of the referenced paramKind (kind=%s, apiVersion=%s)`,
			kind.Kind, kind.APIVersion))
}

func authorizeParamRef[P any](
	ctx context.Context, k *Kinds, policies *object.TypedStore[P], name string, ref *v1.ParamRef, paramKind func(*P) *v1.ParamKind,
) field.ErrorList {
	if ref == nil {
		return nil
	}
	policy, err := policies.Get(k.deps.Objects.DB.Read(ctx), logicalcluster.From(ctx), "", name)
	if err != nil {
		return field.ErrorList{field.InternalError(paramRefPath, object.APIError(err))}
	}
	var kind *v1.ParamKind
	if policy != nil {
		kind = paramKind(policy)
	}
	return k.requireGet(ctx, paramRefPath, kind, cmp.Or(ref.Namespace, wildcard), cmp.Or(ref.Name, wildcard),
		`does not have "get" permission on the object referenced by paramRef`)
}

// requireGet asks for the right to read every resource if the kind is nil or not served: it could come to mean any.
func (k *Kinds) requireGet(ctx context.Context, path *field.Path, kind *v1.ParamKind, namespace, name, lack string) field.ErrorList {
	who, _ := request.UserFrom(ctx)
	get := authorizer.AttributesRecord{
		User: who, Verb: "get", ResourceRequest: true, APIGroup: wildcard, APIVersion: wildcard,
		Resource: wildcard, Namespace: namespace, Name: name,
	}
	if kind != nil {
		wanted := schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind)
		entry, err := FindKind(k.deps.Catalog, k.deps.Objects.DB.Read(ctx), logicalcluster.From(ctx), wanted)
		if err != nil {
			return field.ErrorList{field.InternalError(path, object.APIError(err))}
		}
		if entry != nil {
			get.APIGroup, get.APIVersion, get.Resource = wanted.Group, wanted.Version, entry.Names.Plural
		}
	}
	if get.Resource == wildcard {
		lack = `does not have "get" permission for all groups, versions and resources, ` +
			`which is needed while the policy or its paramKind does not exist`
	}
	switch decision, _, err := k.deps.Authorizer.Authorize(ctx, get); {
	case decision == authorizer.DecisionAllow:
		return nil
	case err != nil:
		return field.ErrorList{field.InternalError(path, object.APIError(err))}
	}
	return field.ErrorList{field.Forbidden(path, fmt.Sprintf("user %q %s", who.GetName(), lack))}
}
