package auth

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

const (
	watching = "?watch=true"
	// brief is the life of a credential that is to expire during a test.
	brief = 6 * time.Second
)

// wantEnd demands that each watch ends as at a timeout, so that its client resumes, and is told the reason then.
func wantEnd(t *testing.T, watches map[string]*kit.Watch) {
	t.Helper()
	for name, watch := range watches {
		t.Log("waiting for the end of the watch:", name)
		for _, event := range watch.Drain() {
			if event.Type == "ERROR" {
				t.Errorf("%s: %s", name, event)
			}
		}
	}
}

// wantLive demands that watches of the workspace's ConfigMaps still deliver.
func (s space) wantLive(watches ...*kit.Watch) {
	s.T.Helper()
	name := s.Create(kit.ConfigMap("generateName: live-")).OK().Field(".metadata.name")
	for _, watch := range watches {
		for event := watch.Next(); event == nil || event.Field(".metadata.name") != name; event = watch.Next() {
			if event == nil {
				s.T.Fatal("a watch has ended that still had the right")
			}
		}
	}
}

func TestAWatchEndsWithItsRight(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(clusterRoles, role("watcher", rule("watch", "", "secrets"))).OK()
	ws.Post(clusterRoles, role("actor", rule("impersonate", "", "users"))).OK()
	ws.Post(clusterRoles, role("named", `{verbs: [watch], apiGroups: [""], resources: [secrets], resourceNames: [a, b]}`)).OK()
	named := func(name string) string {
		return secrets + watching + "&fieldSelector=" + url.QueryEscape("metadata.name="+name)
	}
	ann, bob, eve, una := ws.member("ann", "view"), ws.member("bob", "watcher"), ws.member("eve"), ws.member("una", "named")
	ws.member("target", "edit")
	ws.grant("edit", "User", "ida")
	granted := []string{ws.grant("edit", "User", "ann"), ws.grant("actor", "User", "eve"), ws.grant(accessRole, "User", "ida")}
	kept := []*kit.Watch{ann.Watch(kit.ConfigMaps + watching), as(ws.Client, "target").Watch(kit.ConfigMaps + watching)}
	keptName := una.Watch(named("a"))
	lost := map[string]*kit.Watch{
		"binding removed":            ann.Watch(secrets + watching),
		"by the older form of URL":   ann.Watch("/api/v1/watch/namespaces/default/secrets"),
		"role narrowed":              bob.Watch(secrets + watching),
		"name taken out of the role": una.Watch(named("b")),
		"access removed":             ws.user("ida").Watch(secrets + watching),
		"may no longer impersonate":  as(eve, "target").Watch(kit.ConfigMaps + watching),
		"the impersonated lost it":   as(ws.Client, "ann").Watch(secrets + watching),
	}
	for _, binding := range granted {
		ws.Delete(binding).OK()
	}
	ws.Patch(clusterRoles+"/watcher", `{rules: []}`).OK()
	ws.Patch(clusterRoles+"/named", `{rules: [{verbs: [watch], apiGroups: [""], resources: [secrets], resourceNames: [a]}]}`).OK()
	wantEnd(t, lost)
	ws.wantLive(kept...)
	ws.Post(secrets, `{metadata: {name: a}}`).OK()
	keptName.Want("ADDED", "a")
}

func TestAWatchThroughAVirtualWorkspaceEndsWithItsRight(t *testing.T) {
	t.Parallel()
	provider, consumer := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	consumer.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	provider.Post(kit.WorkspaceTypes,
		`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: shop}, spec: {initializer: true}}`).OK()
	waiting := provider.Create(kit.Workspace("waiting", "type: {name: shop, path: '"+provider.Path+"'}")).OK().Field(".spec.cluster")
	provider.Post(clusterRoles, role("controller", rule("watch", "apis.kcp.io", "apiexports/content"),
		rule("initialize", "tenancy.kcp.io", "workspacetypes"))).OK()
	former, granted := provider.member("former"), provider.grant("controller", "User", "former")

	const gadgets = "/apis/example.io/v1/gadgets" + watching
	export, hook := "/services/apiexport/"+provider.ID+"/gadgets/clusters/",
		"/services/initializingworkspaces/"+provider.ID+":shop/clusters/"
	kept := provider.member("present", "controller").At(export + "*").Watch(gadgets)
	lost := map[string]*kit.Watch{
		"all consumers":       former.At(export + "*").Watch(gadgets),
		"one consumer":        former.At(export + consumer.ID).Watch(gadgets),
		"waiting workspaces":  former.At(hook + "*").Watch("/apis/core.kcp.io/v1alpha1/logicalclusters" + watching),
		"content of one such": former.At(hook + waiting).Watch("/api/v1/secrets" + watching),
	}
	provider.Delete(granted).OK()
	wantEnd(t, lost)
	consumer.Create(kit.Gadget("name: a")).OK()
	kept.Want("ADDED", "a")
}

func TestAWatchEndsWithItsServiceAccountsToken(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("view", "Group", "system:serviceaccounts")
	watch := func(token string) *kit.Watch { return bearing(ws.Client, token).Watch(kit.ConfigMaps + watching) }
	ws.Post(secrets, `{metadata: {name: leash}}`).OK()
	kept := watch(requestToken(ws.Client, "default", ""))
	lost := map[string]*kit.Watch{
		"account deleted":      ws.robot().Watch(kit.ConfigMaps + watching),
		"token Secret deleted": watch(decoded(t, ws.Post(secrets, tokenSecret("token", "default")), "token")),
		"bound Secret deleted": watch(requestToken(ws.Client, "default", "boundObjectRef: {apiVersion: v1, kind: Secret, name: leash}")),
	}
	for _, url := range []string{accounts + "/robot", secrets + "/token", secrets + "/leash"} {
		ws.Delete(url).OK()
	}
	wantEnd(t, lost)
	ws.wantLive(kept)
}

func TestAWatchEndsWithItsUsersCredential(t *testing.T) {
	t.Parallel()
	idp, users, retired := startIssuer(t), newAuthority(t, "users"), newAuthority(t, "retired")
	tokens := kit.WriteFile(t, "tokens", "one,ann,1\ntwo,bob,2,staff\nthree,ann,1\n")
	authorities := kit.WriteFile(t, "ca", string(users.Cert)+string(retired.Cert))
	var calls atomic.Int32
	webhook := startWebhook(t, func(review *authenticationv1.TokenReview) bool {
		if review.Spec.Token == "lasting" {
			calls.Add(1)
		}
		review.Status.User.Username, review.Status.Authenticated = "ann", review.Spec.Token != "one"
		return true
	})
	ws := newSpaceOn(t, coppicetest.Start(t, "--token-auth-file", tokens, "--client-ca-file", authorities,
		"--authentication-config", kit.WriteFile(t, "config", configHeader+idp.config("")),
		"--authentication-token-webhook-config-file", webhook, "--authentication-token-webhook-version", "v1"))
	ws.member("ann", "view")
	ws.grant("cluster-admin", "Group", "staff")
	idp.login(ws.Client, nil).AwaitCode("/api", 200)
	watch := func(c *kit.Client) *kit.Watch { return c.Watch(kit.ConfigMaps + watching) }
	kept := []*kit.Watch{
		watch(bearing(ws.Client, "three")), watch(certified(ws.Client, users, "ann")), watch(idp.login(ws.Client, nil)),
		watch(bearing(ws.Client, "lasting")), watch(bearing(ws.Client, "lasting")),
	}

	lost := map[string]*kit.Watch{
		"token gone from the file": watch(bearing(ws.Client, "one")),
		"group gone from the file": watch(bearing(ws.Client, "two")),
		"authority retired":        watch(certified(ws.Client, retired, "ann")),
	}
	kit.Must(t, fileutil.WritePrivate(tokens, []byte("two,bob,2\nthree,ann,1\n")))
	kit.Must(t, fileutil.WritePrivate(authorities, users.Cert))
	wantEnd(t, lost)

	pair, err := users.Issue(pki.Request{Name: "ann", Client: true, Lifetime: brief})
	kit.Must(t, err)
	config := rest.AnonymousClientConfig(ws.Client.Config)
	config.CertData, config.KeyData = pair.Cert, pair.Key
	expiry := time.Now().Add(brief).Unix()
	wantEnd(t, map[string]*kit.Watch{
		"certificate expired":                    watch(kit.NewClient(t, config)),
		"ID token expired":                       watch(idp.login(ws.Client, jwt.MapClaims{"exp": expiry})),
		"JWT expired, while its verdict is kept": watch(idp.login(ws.Client, jwt.MapClaims{"exp": expiry, "iss": "known to the webhook"})),
	})
	ws.wantLive(kept...)
	equal(t, "calls of the webhook for two watches", calls.Load(), 1)
}

func TestAWatchOutlastsABriefOutageOfTheTokenWebhook(t *testing.T) {
	t.Parallel()
	var status, calls atomic.Int32
	status.Store(http.StatusOK)
	var revoked atomic.Bool
	webhook := startRemote(t, func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(int(status.Load()))
		_, _ = fmt.Fprintf(w,
			`{"apiVersion": "authentication.k8s.io/v1beta1", "kind": "TokenReview", "status": {"authenticated": %t,
    "user": {"username": "ann"}}}`, !revoked.Load())
	})
	ws := newSpaceOn(t, coppicetest.Start(t, "--authentication-token-webhook-cache-ttl", "0", "--authentication-token-webhook-config-file",
		coppicetest.Kubeconfig(t, &rest.Config{Host: webhook.URL, TLSClientConfig: rest.TLSClientConfig{CAData: webhook.ca}})))
	ws.member("ann", "view")
	ann := bearing(ws.Client, "any")
	watch := ann.Watch(kit.ConfigMaps + watching)

	status.Store(http.StatusBadGateway)
	if answer := ann.Get("/api").Want(503,
		"the authentication webhook is unavailable"); strings.Contains(string(answer.Body), webhook.URL) {
		t.Errorf("the answer names the webhook: %s", answer)
	}
	failed := calls.Load()
	kit.Eventually(t, func() error {
		if calls.Load() < failed+2 {
			return errors.New("the watch has not been checked twice")
		}
		return nil
	})
	status.Store(http.StatusOK)
	ws.wantLive(watch)
	revoked.Store(true)
	wantEnd(t, map[string]*kit.Watch{"refused by the webhook": watch})
}

func TestARequestedTokenLastsADayAtMost(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	answer := ws.member("ann", "edit").Post(accounts+"/default/token",
		`{spec: {expirationSeconds: 315360000}}`).Has(".spec.expirationSeconds", "86400")
	kit.Contains(t, answer.Header.Get("Warning"), "shortened to 86400 seconds")
	var claims jwt.RegisteredClaims
	_, _, err := jwt.NewParser().ParseUnverified(answer.Field(".status.token"), &claims)
	kit.Must(t, err)
	equal(t, "life", claims.ExpiresAt.Sub(claims.IssuedAt.Time), 24*time.Hour)
}

func TestATokenInASecretEndsWithItsRequestersRight(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const requester = "authentication.kcp.io/requester"
	ann, bob, granted := ws.member("ann"), ws.member("bob", "edit"), ws.grant("edit", "User", "ann")
	holder := func(secret *kit.Response) *kit.Client { return bearing(ws.Client, decoded(t, secret, "token")) }
	anns, bobs := holder(ann.Post(secrets, tokenSecret("anns", "default"))), holder(bob.Post(secrets, tokenSecret("bobs", "default")))
	ann.Patch(secrets+"/anns", `{metadata: {annotations: {`+requester+`: null}}}`).OK()
	ann.Patch(secrets+"/anns", `{metadata: {annotations: {`+requester+`: '{"user": "bob"}'}}}`).OK()
	ann.Patch(secrets+"/bobs", `{metadata: {labels: {touched: by-ann}}}`).OK()
	ws.Post(secrets, tokenSecret("admins", "default")).OK()
	ann.Patch(secrets+"/admins", `{data: {token: null}}`).OK()
	renewed := holder(ws.Get(secrets + "/admins"))
	for _, client := range []*kit.Client{anns, bobs, renewed} {
		client.Get("/api").OK()
	}

	ws.Delete(granted).OK()
	anns.Get("/api").Want(401)
	renewed.Get("/api").Want(401)
	bobs.Get("/api").OK()
	bob.Patch(secrets+"/anns", `{data: {token: null}}`).OK()
	holder(ws.Get(secrets + "/anns")).Get("/api").OK()
	anns.Get("/api").Want(401)
}
