package rbac

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

func TestRuleMatching(t *testing.T) {
	rule := func(verbs, groups, resources string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{
			Verbs: strings.Fields(verbs), APIGroups: strings.Split(groups, " "), Resources: strings.Fields(resources), ResourceNames: names,
		}
	}
	url := func(pattern string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{pattern}}
	}
	get := func(group, resource, subresource, name string) authorizer.AttributesRecord {
		return authorizer.AttributesRecord{
			ResourceRequest: true, Verb: "get", APIGroup: group, Resource: resource, Subresource: subresource, Name: name,
		}
	}
	path := func(path string) authorizer.AttributesRecord {
		return authorizer.AttributesRecord{Verb: "get", Path: path}
	}

	for name, c := range map[string]struct {
		rule    rbacv1.PolicyRule
		request authorizer.AttributesRecord
		want    bool
	}{
		"exact":                             {rule("list get", "", "secrets"), get("", "secrets", "", "a"), true},
		"another verb":                      {rule("list", "", "secrets"), get("", "secrets", "", "a"), false},
		"another group":                     {rule("get", "", "events"), get("events.k8s.io", "events", "", ""), false},
		"wildcards cover subresources":      {rule("*", "*", "*"), get("a.io", "widgets", "status", "a"), true},
		"a resource is not its subresource": {rule("get", "a.io", "widgets"), get("a.io", "widgets", "status", "a"), false},
		"a subresource is not its resource": {rule("get", "a.io", "widgets/status"), get("a.io", "widgets", "", "a"), false},
		"a subresource by name":             {rule("get", "a.io", "widgets/status"), get("a.io", "widgets", "status", "a"), true},
		"a subresource of any resource":     {rule("get", "a.io", "*/status"), get("a.io", "widgets", "status", "a"), true},
		"no wildcard for the subresource":   {rule("get", "a.io", "widgets/*"), get("a.io", "widgets", "status", "a"), false},
		"a listed name":                     {rule("get", "", "secrets", "a"), get("", "secrets", "", "a"), true},
		"a request without a name":          {rule("get", "", "secrets", "a"), get("", "secrets", "", ""), false},
		"no wildcard for the name":          {rule("get", "", "secrets", "*"), get("", "secrets", "", "a"), false},
		"a URL":                             {url("/version"), path("/version"), true},
		"below a URL":                       {url("/apis"), path("/apis/a.io"), false},
		"below a URL that ends in a star":   {url("/apis/*"), path("/apis/a.io"), true},
		"resources cover no URL":            {rule("*", "*", "*"), path("/version"), false},
		"URLs cover no resource":            {url("*"), get("", "secrets", "", ""), false},
	} {
		if got := ruleAllows(&c.rule, c.request); got != c.want {
			t.Errorf("%s: %t, want %t", name, got, c.want)
		}
	}
}
