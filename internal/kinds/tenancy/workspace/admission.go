package workspace

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// Invalid refuses a write for faults in its fields.
func Invalid(a admission.Attributes, errs ...*field.Error) error {
	return apierrors.NewInvalid(a.GetKind().GroupKind(), a.GetName(), errs)
}

// CheckName refuses a name that cannot be part of a path.
func CheckName(a admission.Attributes, name string) error {
	if logicalcluster.ValidName(name) {
		return nil
	}
	return Invalid(a, field.Invalid(field.NewPath("metadata", "name"), name,
		"must have at most 63 lower-case letters, digits and hyphens, and start and end with a letter or digit"))
}

// IsServerAdmin reports whether a write comes from an admin of the whole server.
func IsServerAdmin(a admission.Attributes) bool { return IsAdmin(a.GetUserInfo()) }

// IsAdmin is IsServerAdmin for a user.
func IsAdmin(who user.Info) bool { return userinfo.IsSystem(who) || userinfo.In(who, userinfo.Admins) }

// RequireAdmin keeps the admins of single workspaces from writing a status that the server reports.
func RequireAdmin(a admission.Attributes) error {
	if IsServerAdmin(a) {
		return nil
	}
	return admission.NewForbidden(a, errors.New("the status belongs to the server"))
}

// Right returns the question whether a verb is allowed on the Workspace of that name, or on all if it is empty.
func Right(verb, name string) authorizer.AttributesRecord {
	group := tenancy.SchemeGroupVersion
	if verb == "create" {
		name = "" // as in a request
	}
	return authorizer.AttributesRecord{
		Verb: verb, ResourceRequest: true, APIGroup: group.Group, APIVersion: group.Version, Resource: "workspaces", Name: name,
	}
}
