package authz

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

type bindingName string

func (b bindingName) String() string { return string(b) }

// granting is a workspace whose bindings give each "verb:group" in a list.
func granting(required string, withinPolicy bool, grants string) workspace {
	return workspace{
		requiredGroups: required,
		findGrant: func(subject userinfo.Subject, request authorizer.Attributes) (fmt.Stringer, error) {
			for _, group := range subject.Groups {
				if name := request.GetVerb() + ":" + group; slices.Contains(strings.Fields(grants), name) {
					return bindingName(name), nil
				}
			}
			return nil, nil
		},
		withinMaximalPolicy: func() (bool, error) { return withinPolicy, nil },
	}
}

func member(groups ...string) userinfo.Subject {
	return userinfo.Subject{Groups: append(groups, user.AllAuthenticated)}
}

func TestOrderOfTheChecks(t *testing.T) {
	const allow, deny, noOpinion = authorizer.DecisionAllow, authorizer.DecisionDeny, authorizer.DecisionNoOpinion
	const both = "access:dev get:dev"
	local, remote := member("dev"), member("dev")
	local.LocalAccount, remote.ForeignAccount = true, true
	status := authorizer.AttributesRecord{APIGroup: "apis.kcp.io", Resource: "apibindings", Subresource: "status"}

	for name, c := range map[string]struct {
		subject userinfo.Subject
		request authorizer.AttributesRecord
		in      workspace
		want    authorizer.Decision
		reason  string
	}{
		"all pass": {subject: member("dev"), in: granting("dev", true, both), want: allow, reason: "by get:dev"},
		"groups come first": {
			subject: member("dev"), in: granting("ops", false, ""), want: deny, reason: "requires the groups",
		},
		"then access":                  {member("dev"), status, granting("", false, "get:dev"), noOpinion, `"access"`},
		"then the server's own status": {member("dev"), status, granting("", false, both), deny, "only the server"},
		"then the maximal policy": {
			subject: member("dev"), in: granting("", false, "access:dev"), want: noOpinion, reason: "maximal",
		},
		"and RBAC last": {
			subject: member("dev"), in: granting("", true, "access:dev"), want: noOpinion, reason: "no binding",
		},
		"a comma requires both groups":  {subject: member("dev"), in: granting("dev, ops", true, both), want: deny, reason: "requires"},
		"a semicolon requires either":   {subject: member("dev"), in: granting("ops;dev", true, both), want: allow, reason: "get:dev"},
		"admins need no required group": {subject: member("dev", userinfo.Admins), in: granting("ops", true, both), want: allow},
		"a local account needs neither": {subject: local, in: granting("ops", true, "get:dev"), want: allow, reason: "get:dev"},
		"another's account, by name":    {subject: remote, in: granting("ops", true, both), want: allow, reason: "get:dev"},
		"another's account, as anyone": {
			subject: remote, in: granting("ops", true, "access:"+user.AllAuthenticated+" get:dev"), want: noOpinion, reason: `"access"`,
		},
	} {
		c.request.Verb, c.request.ResourceRequest = "get", true
		got, reason, err := decide(c.subject, c.request, c.in)
		if err != nil || got != c.want || !strings.Contains(reason, c.reason) {
			t.Errorf("%s: decision %v, %q, %v", name, got, reason, err)
		}
	}
}

func TestAFailedLookUpIsAnErrorAndAllowsNothing(t *testing.T) {
	outage := errors.New("the store is down")
	in := granting("", true, "access:dev get:dev")
	in.withinMaximalPolicy = func() (bool, error) { return true, outage }
	got, _, err := decide(member("dev"), authorizer.AttributesRecord{Verb: "get"}, in)
	if got != authorizer.DecisionNoOpinion || !errors.Is(err, outage) {
		t.Errorf("decision %v, %v", got, err)
	}
}
