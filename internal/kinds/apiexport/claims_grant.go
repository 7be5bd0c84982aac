package apiexport

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Subject is what a claim is about. The two event groups are one Subject.
type Subject struct {
	Name schema.GroupResource
	// Resource is where the objects lie. It is zero for a review.
	Resource object.Resource
	// Subresource is empty for a claim on the objects themselves.
	Subresource string
}

func (s Subject) String() string { return strings.TrimSuffix(s.Name.String()+"/"+s.Subresource, "/") }

// SubjectOf returns false for a claim that can never hold.
func (s *Source) SubjectOf(claim *apis.PermissionClaim) (Subject, bool) {
	name, subresource := splitClaimed(claim)
	switch entry := s.builtIns.BuiltInNamed(name); {
	case entry == nil:
		// Any shorter text could spell the origin of something else.
		return Subject{name, object.Bound(name.Group, name.Resource, claim.IdentityHash), subresource},
			len(claim.IdentityHash) == 2*sha256.Size
	case entry.Resource == object.Resource{}:
		return Subject{Name: name, Subresource: subresource}, true
	default:
		return Subject{entry.Resource.GroupResource(), entry.Resource, subresource}, true
	}
}

// Verbs are those of a claim.
type Verbs []string

// Allow reports whether the verb, or "*", is among them.
func (v Verbs) Allow(verb string) bool { return slices.Contains(v, verb) || slices.Contains(v, "*") }

// Grant is a claim that is in force in one workspace.
type Grant struct {
	Subject
	// Required are the labels that the selector demands outright.
	Required map[string]string

	requested, accepted Verbs
	selector            labels.Selector
	// named is the binding's resourceSelector, and asked the export's, which only Provided knows.
	named, asked versions.Named
	// label is the value of the label that covered objects carry.
	label string
}

// Allows reports whether both the export and the binding name the verb.
func (g Grant) Allows(verb string) bool { return g.requested.Allow(verb) && g.accepted.Allow(verb) }

// Covers reports whether all the claim's selectors choose the object.
func (g Grant) Covers(obj metav1.Object) bool {
	return g.named.Covers(obj) && g.asked.Covers(obj) &&
		(g.selector.Empty() || g.selector.Matches(labels.Set(withoutClaimLabels(obj.GetLabels()))))
}

// void reports a claim on a review that names objects, of which a review has none.
func (g Grant) void() bool {
	return g.Resource == object.Resource{} && len(g.named)+len(g.asked) > 0
}

// Labels reports whether the objects that the claim covers carry its label. Only
// watches need that, and they get an event from it when the verb comes or goes.
func (g Grant) Labels() bool { return g.Subresource == "" && g.Allows("watch") }

// equal reports whether two grants label the same objects in the same way.
func (g Grant) equal(other Grant) bool {
	return g.Subject == other.Subject && g.Labels() == other.Labels() &&
		g.selector.String() == other.selector.String() && slices.Equal(g.named, other.named)
}

func isClaimLabel(key, _ string) bool {
	return strings.HasPrefix(key, admissionchain.ClaimedDomain+"/")
}

func withoutClaimLabels(all map[string]string) map[string]string {
	own := maps.Clone(all)
	maps.DeleteFunc(own, isClaimLabel)
	return own
}

func namesOf(grants []Grant) (names []schema.GroupResource) {
	for _, grant := range grants {
		names = append(names, grant.Name)
	}
	return names
}

// grantsOf reads a stored binding, which may be nil.
func (s *Source) grantsOf(binding *apis.APIBinding) (grants []Grant) {
	if binding == nil {
		return nil
	}
	for _, answer := range binding.Status.AppliedPermissionClaims {
		request := requestFor(&answer.PermissionClaim, binding.Status.ExportPermissionClaims)
		subject, possible := s.SubjectOf(&answer.PermissionClaim)
		// Admission has checked the selector. One that cannot be read grants nothing.
		selector, err := metav1.LabelSelectorAsSelector(&answer.Selector.LabelSelector)
		named, readable := versions.NamedBy(binding, &answer.PermissionClaim)
		if request != nil && possible && readable && err == nil && selector.Empty() == answer.Selector.MatchAll {
			grants = append(grants, Grant{
				Subject: subject, Required: answer.Selector.MatchLabels,
				requested: request.Verbs, accepted: answer.Verbs, selector: selector, named: named, label: labelValue(request),
			})
		}
	}
	return grants
}

// labelValue is the digest that kcp makes of a claim.
func labelValue(claim *apis.PermissionClaim) string {
	encoded, _ := json.Marshal(struct { //nolint:errchkjson // Strings always encode.
		Group        string   `json:"group,omitempty"`
		Resource     string   `json:"resource"`
		Verbs        []string `json:"verbs"`
		IdentityHash string   `json:"identityHash,omitempty"`
	}{claim.Group, claim.Resource, nil, claim.IdentityHash})
	return logicalcluster.Digest(string(encoded))
}

func claimedResource(claim *apis.PermissionClaim) schema.GroupResource {
	return schema.GroupResource{Group: claim.Group, Resource: claim.Resource}
}

func splitClaimed(claim *apis.PermissionClaim) (resource schema.GroupResource, subresource string) {
	resource.Group = claim.Group
	resource.Resource, subresource, _ = strings.Cut(claim.Resource, "/")
	return resource, subresource
}

// requestFor returns the export's claim that an answer is about, or nil.
func requestFor(answer *apis.PermissionClaim, requested []apis.PermissionClaim) *apis.PermissionClaim {
	for i := range requested {
		if claimedResource(&requested[i]) == claimedResource(answer) && requested[i].IdentityHash == answer.IdentityHash {
			return &requested[i]
		}
	}
	return nil
}
