package workspace

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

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
func IsServerAdmin(a admission.Attributes) bool {
	return userinfo.IsSystem(a.GetUserInfo()) || userinfo.In(a.GetUserInfo(), userinfo.Admins)
}

// RequireAdmin keeps the admins of single workspaces from writing a status that the server reports.
func RequireAdmin(a admission.Attributes) error {
	if IsServerAdmin(a) {
		return nil
	}
	return admission.NewForbidden(a, errors.New("the status belongs to the server"))
}
