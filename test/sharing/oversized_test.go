package sharing

import (
	"net/http"
	"sort"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestABindingReportsAnObjectTooLargeForItsLabel(t *testing.T) {
	t.Parallel()
	const roles, storeLimit, step = "/apis/rbac.authorization.k8s.io/v1/clusterroles", 1536 << 10, 16
	onRoles := claimOn("rbac.authorization.k8s.io", "clusterroles", every)
	s, tenant := newService(t, onRoles), newSpace(t)
	put := func(size int) *kit.Response {
		return tenant.Do(http.MethodPut, roles+"/large", "application/json",
			`{"metadata":{"name":"large"},"rules":[{"apiGroups":[""],"verbs":["get"],"resources":["`+strings.Repeat("x", size)+`"]}]}`)
	}
	// The search leaves the largest role that fits.
	const least = storeLimit - 4<<10
	put(least).OK()
	sort.Search((storeLimit-least)/step, func(i int) bool { return put(least+i*step).Code != http.StatusOK })

	tenant.Post(kit.Bindings, s.binding(onRoles.accepted())).OK()
	reported := tenant.Await(binding, kit.Condition("PermissionClaimsApplied", "reason"), "ObjectTooLarge")
	kit.Contains(t, reported.Field(kit.Condition("PermissionClaimsApplied", "message")), "clusterroles.rbac.authorization.k8s.io large")
	put(1).OK()
	s.awaitClaims(tenant)
	s.view(tenant.ID).Get(roles+"?fieldSelector=metadata.name=large").Has(kit.Names, "large")
}
