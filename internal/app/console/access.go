package console

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

func (v *visit) showAccess() error {
	list, err := client.Receive[access.SubjectList](v.ctx, v.client.Request(http.MethodGet, v.path, access.SubjectsPath))
	if err != nil {
		return err
	}
	var body struct {
		Items                               []access.SubjectAccess
		RequiredGroups, Search, Next, Grant string
		// Bindings and RoleBindings are the addresses of those tables.
		ClusterBindings, RoleBindings string
	}
	body.RequiredGroups, body.Search = list.RequiredGroups, v.param("search")
	body.ClusterBindings = workspaceURL(v.path, "kinds", "clusterrolebindings.v1."+rbacv1.GroupName)
	body.RoleBindings = workspaceURL(v.path, "kinds", "rolebindings.v1."+rbacv1.GroupName)
	if list.Truncated {
		v.warn("This workspace has too many bindings to show them all.")
	}
	// Those whom only the shared bindings name are the same in every workspace.
	items := slices.DeleteFunc(list.Items, func(item access.SubjectAccess) bool {
		return !strings.Contains(strings.ToLower(item.Name), strings.ToLower(body.Search)) ||
			!slices.ContainsFunc(item.Grants, func(grant access.Grant) bool { return !grant.Shared })
	})
	var next string
	if body.Items, next = pageOf(items, v.param("from")); next != "" {
		body.Next = withQuery(workspaceURL(v.path, "access"), "search", body.Search, "from", next)
	}
	var grants bool
	if v.ask(may(&grants, v.path, "create", clusterBindingsResource, "", "")); grants {
		body.Grant = v.coppice("grant", "edit", "--user", "NAME")
	}
	return v.show(page{Template: "access", Title: "Access", Tab: "Access", Body: body, Command: v.coppice("access")})
}

// pageOf returns the items from a position on, and the position of the next page if there is one.
func pageOf[T any](all []T, from string) (items []T, next string) {
	start, err := strconv.Atoi(from)
	if err != nil || start < 0 || start > len(all) {
		start = 0
	}
	if len(all)-start > pageSize {
		return all[start : start+pageSize], strconv.Itoa(start + pageSize)
	}
	return all[start:], ""
}
