package auth

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	accessReviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
	listSecrets   = `resourceAttributes: {verb: list, resource: secrets, namespace: default}`

	username = ".status.userInfo.username"
	groups   = ".status.userInfo.groups[*]"
	scopes   = `.status.userInfo.extra.authentication\.kcp\.io/scopes[*]`

	scopesExtra  = "authentication.kcp.io/scopes"
	homeExtra    = "authentication.kcp.io/cluster-name"
	warrantExtra = "authorization.kcp.io/warrant"
)

func whoami(c *kit.Client) *kit.Response {
	c.T.Helper()
	return c.Post("/apis/authentication.k8s.io/v1/selfsubjectreviews", `{}`)
}

func reviewToken(c *kit.Client, token string, audiences ...string) *kit.Response {
	c.T.Helper()
	return c.Post("/apis/authentication.k8s.io/v1/tokenreviews",
		fmt.Sprintf(`{spec: {token: %q, audiences: [%s]}}`, token, strings.Join(audiences, ",")))
}

type extra = map[string][]string

// subject returns a user as JSON: a warrant, or the start of a review's spec.
func subject(t testing.TB, name string, extras extra, groups ...string) string {
	t.Helper()
	text, err := json.Marshal(map[string]any{"user": name, "groups": groups, "extra": extras})
	kit.Must(t, err)
	return string(text)
}

func TestDeepReviewsSkipTheGates(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("edit", "User", "ann")
	const deep, review = "X-Kcp-Internal-Deep-SubjectAccessReview", `{spec: {user: ann, ` + listSecrets + `}}`
	ws.master().Post(accessReviews, review).Has(".status.allowed", "false").Has(".status.reason", denied)
	ws.master().With(deep, "true").Post(accessReviews, review).Has(".status.allowed", "true")
	ws.master().With(deep, "true").Post(accessReviews, strings.Replace(review, "ann", "bob", 1)).Has(".status.allowed", "false")
	ws.With(deep, "true").Post(accessReviews, review).Has(".status.allowed", "false")
}

func TestRulesOfAUserWithOnlyAccess(t *testing.T) {
	t.Parallel()
	newSpace(t).member("ann").Post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{spec: {namespace: default}}`).
		Has(".status.incomplete", "false").
		Has(".status.resourceRules[*].resources[*]", "selfsubjectaccessreviews selfsubjectrulesreviews selfsubjectreviews").
		Has(".status.nonResourceRules[*].verbs[*]", "get get access").
		Has(".status.nonResourceRules[*].nonResourceURLs[*]",
			"/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/ "+
				"/healthz /livez /readyz /version /version/ /")
}

func TestReviewsHonourScopesWarrantsAndHomes(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("cluster-admin", "User", "ann")
	ws.grant("cluster-admin", "Group", "staff")
	ws.grant("cluster-admin", "Group", "system:cluster:friend")
	ws.grant("edit", "ServiceAccount", "robot")
	here := "cluster:" + ws.ID
	warranted := func(warrant string) string { return subject(t, "bob", extra{warrantExtra: {warrant}}) }
	for name, c := range map[string]struct {
		who     string
		allowed bool
	}{
		"no scope":               {subject(t, "ann", nil), true},
		"in scope":               {subject(t, "ann", extra{scopesExtra: {"cluster:other," + here, here}}), true},
		"out of scope":           {subject(t, "ann", extra{scopesExtra: {"cluster:other"}}, "staff", "system:kcp:admin"), false},
		"conflicting scopes":     {subject(t, "ann", extra{scopesExtra: {here, "cluster:other"}}), false},
		"unknown scope":          {subject(t, "ann", extra{scopesExtra: {""}}), false},
		"scoped master":          {subject(t, "ann", extra{scopesExtra: {"cluster:other"}}, "system:masters"), true},
		"from a friend":          {subject(t, "bob", extra{scopesExtra: {"cluster:friend"}}), true},
		"not only from a friend": {subject(t, "bob", extra{scopesExtra: {"cluster:friend", "cluster:other"}}), false},
		"account":                {subject(t, robotName, nil), true},
		"account at home":        {subject(t, robotName, extra{homeExtra: {ws.ID}}), true},
		"foreign account":        {subject(t, robotName, extra{homeExtra: {"other"}}), false},
		"account of two homes":   {subject(t, robotName, extra{homeExtra: {ws.ID, "other"}}), false},
		"account of a friend":    {subject(t, robotName, extra{homeExtra: {"friend"}}), true},
		"warrant":                {warranted(subject(t, "ann", nil)), true},
		"warrant of a group":     {warranted(subject(t, "cat", nil, "staff")), true},
		"nested warrant":         {warranted(warranted(subject(t, "ann", nil))), true},
		"warrant out of scope":   {warranted(subject(t, "ann", extra{scopesExtra: {"cluster:other"}})), false},
		"malformed warrant":      {warranted(`{"user": "ann"`), false},
		"warrant of an account":  {warranted(subject(t, robotName, extra{homeExtra: {ws.ID}})), true},
		"homeless warrant":       {warranted(subject(t, robotName, nil)), false},
	} {
		answer := ws.Post(accessReviews, "{spec: "+strings.TrimSuffix(c.who, "}")+", "+listSecrets+"}}")
		equal(t, name, answer.OK().Field(".status.allowed"), strconv.FormatBool(c.allowed))
	}
}

func TestLocalReviewsStayInTheirNamespace(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ann := ws.member("ann")
	name := ws.Post(bindings, binding("ClusterRole", "admin", "User", "ann")).OK().Field(".metadata.name")
	const local = "/apis/authorization.k8s.io/v1/namespaces/default/localsubjectaccessreviews"
	ann.Post(local, `{spec: {user: ann, `+listSecrets+`}}`).Has(".status.reason",
		`RBAC: allowed by RoleBinding "`+name+`/default" of ClusterRole "admin" to User "ann"`)
	ann.Post(local, `{spec: {user: ann, resourceAttributes: {namespace: kube-system}}}`).Want(422, "must match metadata.namespace")
	ann.Post(local, `{spec: {user: ann, nonResourceAttributes: {path: /}}}`).Want(422, "disallowed")
	ann.Post(accessReviews, `{spec: {user: ann, `+listSecrets+`}}`).Want(403)
	equal(t, "causes", ws.Post(accessReviews, `{metadata: {name: a}}`).Want(422).Field(".details.causes[*].field"),
		"spec.resourceAttributes spec.user metadata")
	ws.Get(accessReviews).Want(405)
}

func TestTokenReviewTellsNothingOfOtherWorkspaces(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	token := ws.robot().Config.BearerToken
	reviewToken(ws.Client, token).Has(".status.authenticated", "true").Has(".status.user.username", robotName)
	nonsense := reviewToken(other.Client, "nonsense").Has(".status.error", "invalid bearer token").Field(".status")
	reviewToken(other.Client, token).Has(".status", nonsense)
	ws.Delete(accounts + "/robot").OK()
	reviewToken(other.Client, token).Has(".status", nonsense)
	reviewToken(ws.Client, token).Has(".status", nonsense)
	reviewToken(ws.Client, "").Want(400)
}

func TestKubectl(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ann := kit.NewCommand(t, "kubectl", coppicetest.Kubeconfig(t, ws.member("ann", "admin").Config))
	squeezed := func(text string) string { return regexp.MustCompile(` +`).ReplaceAllString(text, " ") }
	kit.Contains(t, squeezed(ann.Run("", "auth", "whoami")), "Username ann")
	equal(t, "can-i", ann.Run("", "auth", "can-i", "create", "secrets"), "yes\n")
	answer, _ := ann.Try("", "auth", "can-i", "create", "resourcequotas.example")
	kit.Contains(t, answer, "no - "+denied)
	kit.Contains(t, squeezed(ann.Run("", "auth", "can-i", "--list")), "serviceaccounts/token [] [] [create]", "[/] [] [access]")

	ann.Run("", "create", "serviceaccount", "robot")
	ann.Run("", "create", "role", "reader", "--verb=list", "--resource=secrets")
	ann.Run("", "create", "rolebinding", "reader", "--role=reader", "--serviceaccount=default:robot")
	kit.Contains(t, squeezed(ann.Run("", "get", "rolebindings", "-o", "wide")), "reader Role/reader", "default/robot")
	equal(t, "can-i --as", ann.Run("", "auth", "can-i", "list", "secrets", "--as", robotName), "yes\n")
	bearing(ws.Client, strings.TrimSpace(ann.Run("", "create", "token", "robot", "--duration=20m"))).Get(secrets).OK()
}
