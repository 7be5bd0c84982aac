package apiexport

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
)

func claim(verbs string) apis.PermissionClaim {
	return apis.PermissionClaim{
		Group: "example.io", Resource: "widgets", IdentityHash: strings.Repeat("a", 64), Verbs: strings.Fields(verbs),
	}
}

// accept selects the objects of one team, or all if that is empty.
func accept(verbs, team string) (answer apis.AcceptablePermissionClaim) {
	answer.PermissionClaim, answer.State, answer.Selector.MatchAll = claim(verbs), apis.ClaimAccepted, team == ""
	if team != "" {
		answer.Selector.MatchLabels = map[string]string{"team": team}
	}
	return answer
}

func claiming(verbs string) publishedExport {
	return publishedExport{Claims: []apis.PermissionClaim{claim(verbs)}}
}

func settle(export publishedExport, answer apis.AcceptablePermissionClaim) (*apis.APIBinding, []Grant) {
	binding := &apis.APIBinding{Spec: apis.APIBindingSpec{PermissionClaims: []apis.AcceptablePermissionClaim{answer}}}
	reportClaims(binding, export.currentClaims())
	return binding, (&Source{builtIns: catalog.NewBuiltIns()}).grantsOf(binding)
}

func TestWhatAnAnswerToAClaimGrants(t *testing.T) {
	const invalid, mismatch = claimsValid + "=InvalidPermissionClaims", claimsValid + "=PermissionClaimsMismatch"
	rejected, otherIdentity, withdrawn := accept("get", ""), accept("get", ""), claiming("get")
	rejected.State, otherIdentity.IdentityHash, withdrawn.Withdrawn = apis.ClaimRejected, strings.Repeat("b", 64), true
	red := &metav1.ObjectMeta{Labels: map[string]string{"team": "red"}}

	for name, c := range map[string]struct {
		export publishedExport
		answer apis.AcceptablePermissionClaim
		// verbs are those that the provider has on an object of the red team.
		verbs, failing string
	}{
		"accepted as asked":        {claiming("get update"), accept("update get", ""), "get update", ""},
		"rejected":                 {claiming("get"), rejected, "", ""},
		"fewer verbs":              {claiming("*"), accept("get", ""), "get", mismatch},
		"more verbs than asked":    {claiming("get"), accept("*", ""), "get", mismatch},
		"a selector that matches":  {claiming("get"), accept("get", "red"), "get", ""},
		"a selector that does not": {claiming("get"), accept("get", "blue"), "", ""},
		"never asked for":          {publishedExport{}, accept("get", ""), "", invalid},
		"another identity":         {claiming("get"), otherIdentity, "", invalid},
		"the export is deleted":    {withdrawn, accept("get", ""), "", invalid},
	} {
		binding, grants := settle(c.export, c.answer)
		verbs := slices.DeleteFunc(slices.Clone(roleVerbs), func(verb string) bool {
			return !slices.ContainsFunc(grants, func(grant Grant) bool { return grant.Allows(verb) && grant.Covers(red) })
		})
		if got := failing(&binding.Status, claimsValid); strings.Join(verbs, " ") != c.verbs || got != c.failing {
			t.Errorf("%s: grants %v, with %q", name, verbs, got)
		}
	}
}

func TestWhichChangesOfAnAnswerRelabelObjects(t *testing.T) {
	_, before := settle(claiming("*"), accept("get watch", "red"))
	for name, c := range map[string]struct {
		answer  apis.AcceptablePermissionClaim
		relabel bool
	}{
		"another verb":       {accept("get watch update", "red"), false},
		"watch is withdrawn": {accept("get", "red"), true},
		"another selector":   {accept("get watch", "blue"), true},
		"no answer":          {apis.AcceptablePermissionClaim{}, true},
	} {
		if _, after := settle(claiming("*"), c.answer); labelAlike(before, after) == c.relabel {
			t.Errorf("%s: relabelling should be %t", name, c.relabel)
		}
	}
}

func TestClaimsAreAppliedOnceEveryObjectHasItsLabel(t *testing.T) {
	for _, c := range []struct {
		underWay           bool
		oversized, failing string
	}{
		{false, "", ""},
		{true, "", claimsApplied + "=LabellingObjects"},
		{false, "configmap default/large", claimsApplied + "=ObjectTooLarge"},
		{true, "configmap default/large", claimsApplied + "=ObjectTooLarge"},
	} {
		binding := &apis.APIBinding{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{oversizedAnnotation: c.oversized}}}
		reportLabelling(binding, c.underWay)
		if got := failing(&binding.Status, claimsApplied); got != c.failing {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
