// Package versions converts APIExport and APIBinding between v1alpha1 and
// v1alpha2. What one version cannot say travels in annotations of the other,
// under the names that kcp uses. Start with Binding and Export in kinds.go.
package versions

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
)

const annotationDomain = "apis.v1alpha2.kcp.io/"

// Both versions' claims are read into one shape, which has the fields of each.
type claim struct {
	Group        string              `json:"group"`
	Resource     string              `json:"resource"`
	IdentityHash *string             `json:"identityHash,omitempty"`
	State        v1alpha2.ClaimState `json:"state,omitempty"`

	All              bool                        `json:"all,omitempty"`
	ResourceSelector []v1alpha1.ResourceSelector `json:"resourceSelector,omitempty"`

	Verbs           []string                          `json:"verbs,omitempty"`
	Selector        *v1alpha2.PermissionClaimSelector `json:"selector,omitempty"`
	DefaultSelector *v1alpha2.PermissionClaimSelector `json:"defaultSelector,omitempty"`
}

func (c *claim) hash() string {
	if c.IdentityHash == nil {
		return ""
	}
	return *c.IdentityHash
}

// among returns the claim on the same resource, or an empty one.
func (c *claim) among(others []claim) claim {
	i := slices.IndexFunc(others, func(o claim) bool { return o.Group == c.Group && o.Resource == c.Resource && o.hash() == c.hash() })
	if i < 0 {
		return claim{}
	}
	return others[i]
}

var allVerbs = []string{"*"}

// claimList is one field that holds claims.
type claimList struct {
	path []string
	// scoped claims have a selector in v1alpha2.
	scoped bool
	// older and newer are the annotations that keep what only that version can say.
	older, newer string
}

func (l claimList) convert(u *unstructured.Unstructured, to string) error {
	step, restoreFrom, keepIn := l.up, l.newer, l.older
	if to == v1alpha1.SchemeGroupVersion.Version {
		step, restoreFrom, keepIn = l.down, l.older, l.newer
	}
	var claims, restored, kept []claim
	present, err := read(u, &claims, l.path...)
	if err != nil {
		return err
	}
	annotations := u.GetAnnotations()
	if text, ok := annotations[annotationDomain+restoreFrom]; ok {
		if restored, err = parseClaims(text); err != nil {
			return fmt.Errorf("the annotation %s%s is malformed: %w", annotationDomain, restoreFrom, err)
		}
	}
	for i, original := range claims {
		var lossy bool
		claims[i], lossy = step(original, original.among(restored))
		if lossy {
			kept = append(kept, original)
		}
	}
	if err := reannotate(u, kept, annotationDomain+keepIn, annotationDomain+restoreFrom); err != nil || !present {
		return err
	}
	return write(u, claims, l.path...)
}

// parseClaims reads an annotation, which no schema has checked.
func parseClaims(text string) (claims []claim, _ error) {
	if err := json.Unmarshal([]byte(text), &claims); err != nil {
		return nil, err
	}
	for _, c := range claims {
		if sets.New(c.Verbs...).Len() < len(c.Verbs) {
			return nil, fmt.Errorf("the claim on %s repeats a verb", c.Resource)
		}
	}
	return claims, nil
}

// up lets what a client of v1alpha1 can see, and so may have changed, win over what was restored.
func (l claimList) up(old, restored claim) (next claim, lossy bool) {
	next = claim{
		Group: old.Group, Resource: old.Resource, IdentityHash: new(old.hash()), State: old.State,
		Verbs: allVerbs, DefaultSelector: restored.DefaultSelector,
	}
	if len(restored.Verbs) > 0 {
		next.Verbs = restored.Verbs
	}
	switch byLabel := restored.Selector != nil && !restored.Selector.MatchAll; {
	case !l.scoped:
	case byLabel && !old.All:
		next.Selector = restored.Selector
	default:
		next.Selector = &v1alpha2.PermissionClaimSelector{MatchAll: old.All || len(old.ResourceSelector) > 0}
	}
	return next, len(old.ResourceSelector) > 0
}

func (l claimList) down(next, restored claim) (old claim, lossy bool) {
	matchAll := !l.scoped || (next.Selector != nil && next.Selector.MatchAll)
	old = claim{
		Group: next.Group, Resource: next.Resource, State: next.State,
		ResourceSelector: restored.ResourceSelector, All: matchAll && len(restored.ResourceSelector) == 0,
	}
	if next.hash() != "" {
		old.IdentityHash = next.IdentityHash
	}
	return old, !matchAll || next.DefaultSelector != nil || !slices.Equal(next.Verbs, allVerbs)
}

// reannotate stores what is kept, if anything is, and consumes the other annotation.
func reannotate[T any](u *unstructured.Unstructured, kept []T, key, consumed string) error {
	annotations := u.GetAnnotations()
	before := len(annotations)
	delete(annotations, consumed)
	delete(annotations, key)
	if len(kept) == 0 {
		if len(annotations) == 0 {
			annotations = nil
		}
		if len(annotations) < before {
			u.SetAnnotations(annotations)
		}
		return nil
	}
	encoded, err := json.Marshal(kept)
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = string(encoded)
	u.SetAnnotations(annotations)
	return err
}

func read[T any](u *unstructured.Unstructured, into *[]T, path ...string) (present bool, err error) {
	value, present, err := unstructured.NestedFieldNoCopy(u.Object, path...)
	if err != nil || !present {
		return false, err
	}
	encoded, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(encoded, into)
	}
	return true, err
}

func write[T any](u *unstructured.Unstructured, items []T, path ...string) error {
	encoded, err := json.Marshal(items)
	if err != nil {
		return err
	}
	var value []any
	if err := utiljson.Unmarshal(encoded, &value); err != nil {
		return err
	}
	return unstructured.SetNestedSlice(u.Object, value, path...)
}
