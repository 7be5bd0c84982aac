package cli

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
)

func reportClaims(s session, out *output, binding *apis.APIBinding) error {
	switch {
	case out.printer != nil:
		return out.print(binding, "")
	case len(bindings.Claims(binding)) == 0:
		s.Say("The binding %q has no claims.", binding.Name)
		return nil
	}
	return printTable(s.command.OutOrStdout(), claimsTable(out.format() == wideFormat, binding))
}

func claimsTable(wide bool, all ...*apis.APIBinding) func(row func(...string)) {
	return func(row func(...string)) {
		columns := 5
		if wide {
			columns++
		}
		row([]string{"BINDING", "CLAIM", "VERBS", "OBJECTS", "STATE", "IDENTITY"}[:columns]...)
		for _, binding := range all {
			for _, claim := range bindings.Claims(binding) {
				row([]string{
					binding.Name, claim.Name(), strings.Join(claim.Verbs, ","), objectsOf(claim), stateOf(claim), claim.IdentityHash,
				}[:columns]...)
			}
		}
	}
}

// objectsOf says which objects a claim covers, or would if it were accepted.
func objectsOf(claim bindings.Claim) string {
	selector := cmp.Or(claim.DefaultSelector, &apis.PermissionClaimSelector{MatchAll: true})
	if claim.Answer != nil {
		selector = &claim.Answer.Selector
	}
	if selector.MatchAll {
		return "all"
	}
	return metav1.FormatLabelSelector(&selector.LabelSelector)
}

func stateOf(claim bindings.Claim) string {
	switch {
	case claim.Answer == nil:
		return "Unanswered"
	case !claim.Asked:
		return string(claim.Answer.State) + ", but not asked for"
	case claim.Pending():
		return "Accepted only for " + strings.Join(claim.Answer.Verbs, ",")
	}
	return string(claim.Answer.State)
}

func (s session) remindOfClaims(binding *apis.APIBinding) {
	var names []string
	for _, claim := range bindings.Claims(binding) {
		if claim.Pending() {
			names = append(names, claim.Name())
		}
	}
	if len(names) == 0 {
		return
	}
	where := ""
	if s.target != "." {
		where = " -w " + shellWord(s.target)
	}
	s.Say("The provider of %s is waiting for access to %s. To agree: coppice claims accept %[1]s%[3]s",
		binding.Name, strings.Join(names, ", "), where)
}
