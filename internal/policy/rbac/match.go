package rbac

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

const everything = "*"

func ruleAllows(rule *rbacv1.PolicyRule, request authorizer.Attributes) bool {
	if !lists(rule.Verbs, request.GetVerb()) {
		return false
	}
	if !request.IsResourceRequest() {
		return slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool { return matchesURL(pattern, request.GetPath()) })
	}
	return lists(rule.APIGroups, request.GetAPIGroup()) &&
		listsResource(rule.Resources, request.GetResource(), request.GetSubresource()) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, request.GetName()))
}

func lists(allowed []string, wanted string) bool {
	return slices.Contains(allowed, everything) || slices.Contains(allowed, wanted)
}

func listsResource(allowed []string, resource, subresource string) bool {
	if subresource == "" {
		return lists(allowed, resource)
	}
	return lists(allowed, resource+"/"+subresource) || slices.Contains(allowed, everything+"/"+subresource)
}

func matchesURL(pattern, path string) bool {
	return pattern == path || (strings.HasSuffix(pattern, everything) && strings.HasPrefix(path, strings.TrimRight(pattern, everything)))
}
