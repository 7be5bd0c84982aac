package userinfo

import (
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"
)

// The origin pays for a request, so no impersonator may choose it.
func TestAnImpersonatedUserComesFromTheImpersonatorsWorkspace(t *testing.T) {
	for _, extra := range []map[string][]string{
		nil, {HomeExtra: {"victim"}}, {ScopesExtra: {"cluster:victim"}}, {ScopesExtra: {"cluster:here", "cluster:victim"}},
	} {
		who, _, err := Impersonate("here", &user.DefaultInfo{Name: "ann"},
			&user.DefaultInfo{Name: "system:serviceaccount:a:b", Extra: extra})
		if err != nil || Origin(who) != "here" {
			t.Errorf("with %v: got %+v, %v", extra, who, err)
		}
	}
}
