package versions

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
)

const olderClaims = "v1alpha1-permission-claims"

// SelectorsAnnotation holds, on a stored export or binding, the claims that were given a resourceSelector.
const SelectorsAnnotation = annotationDomain + olderClaims

// Named is a claim's resourceSelector. An empty one does not narrow the claim.
type Named []v1alpha1.ResourceSelector

// NamedBy returns the resourceSelector that a stored export or binding has for a claim. It reports false if that cannot be read.
func NamedBy(holder metav1.Object, about *v1alpha2.PermissionClaim) (Named, bool) {
	text, has := holder.GetAnnotations()[SelectorsAnnotation]
	if !has {
		return nil, true
	}
	claims, err := parseClaims(text)
	wanted := claim{Group: about.Group, Resource: about.Resource, IdentityHash: &about.IdentityHash}
	return wanted.among(claims).ResourceSelector, err == nil
}

// Covers reports whether the object is among those that are named.
func (n Named) Covers(obj metav1.Object) bool {
	return len(n) == 0 || slices.ContainsFunc(n, func(s v1alpha1.ResourceSelector) bool {
		return s != v1alpha1.ResourceSelector{} &&
			(s.Name == "" || s.Name == obj.GetName()) && (s.Namespace == "" || s.Namespace == obj.GetNamespace())
	})
}
