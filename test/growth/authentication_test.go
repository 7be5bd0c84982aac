package growth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	authConfigs  = "/apis/tenancy.kcp.io/v1alpha1/workspaceauthenticationconfigurations"
	tokenReviews = "/apis/authentication.k8s.io/v1/tokenreviews"
	// mayCall leaves the rest of loopback closed to tenants.
	mayCall = "--webhook-allow-cidrs=127.0.0.1/32"
	bySub   = "claimMappings: {username: {claim: sub}, groups: {claim: groups}}"
)

// orgIssuer signs whatever claims it is asked to, as a tenant's own may.
type orgIssuer struct {
	t       *testing.T
	url, ca string
	key     *ecdsa.PrivateKey
	// keysURL is where its discovery document says that the keys are.
	keysURL         atomic.Pointer[string]
	calls, connects atomic.Int64
}

func startOrgIssuer(t *testing.T) *orgIssuer { return startOrgIssuerAt(t, "127.0.0.1") }

func startOrgIssuerAt(t *testing.T, host string) *orgIssuer {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(host, "0"))
	kit.Must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	kit.Must(t, err)
	public, err := jose.JSONWebKey{Key: key.Public()}.MarshalJSON()
	kit.Must(t, err)
	i := &orgIssuer{t: t, key: key}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		i.calls.Add(1)
		_, _ = fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": %q, "keys": [%s]}`, i.url, *i.keysURL.Load(), public)
	}))
	kit.Must(t, server.Listener.Close())
	server.Listener = listener
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			i.connects.Add(1)
		}
	}
	i.url = "https://" + server.Listener.Addr().String()
	i.keysURL.Store(new(i.url + "/keys"))
	server.StartTLS()
	t.Cleanup(server.Close)
	i.ca = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	return i
}

func (i *orgIssuer) token(name string, groups ...string) string {
	token, err := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{
		"iss": i.url, "aud": "org", "sub": name, "groups": groups, "exp": time.Now().Add(time.Hour).Unix(),
	}).SignedString(i.key)
	kit.Must(i.t, err)
	return token
}

// entry returns one of spec.jwt, with more fields of its issuer, and its other fields.
func (i *orgIssuer) entry(issuer, rest string) string {
	return fmt.Sprintf("{issuer: {url: %q, audiences: [org], certificateAuthority: %q, %s}, %s}", i.url, i.ca, issuer, rest)
}

func authConfig(name string, entries ...string) string {
	return fmt.Sprintf("{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceAuthenticationConfiguration, "+
		"metadata: {name: %s}, spec: {jwt: [%s]}}", name, strings.Join(entries, ","))
}

func (s space) addType(name, spec string) {
	s.T.Helper()
	s.Create(fmt.Sprintf("{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: %s}, "+
		"spec: {defaultAPIBindings: [{path: root, export: tenancy.kcp.io}], %s}}", name, spec)).OK()
}

// typedChild makes a workspace of one of the space's own types, in which ann is an admin.
func (s space) typedChild(name, typeName, shard string) space {
	s.T.Helper()
	s.Post(kit.Workspaces, kit.Workspace(name, fmt.Sprintf("type: {name: %s, path: %q}, location: {selector: {matchLabels: {name: %s}}}",
		typeName, s.path, shard))).OK()
	child := space{s.In(s.path + ":" + name), s.path + ":" + name, s.Await(kit.Workspaces+"/"+name, phase, "Ready").Field(".spec.cluster")}
	grant(child.Client, "ann", mayAll)
	return child
}

// organisation has the issuers and a type for each test, in a workspace on the root shard.
func (in installation) organisation(t *testing.T, name string, entries ...string) space {
	org := space{kit.NewClient(t, in.Config), "root", "root"}.child(name, "root")
	org.Create(authConfig("sso", entries...)).OK()
	org.addType("team", "authenticationConfigurations: [{name: sso}]")
	return org
}

func TestAnOrganisationBringsItsOwnIssuer(t *testing.T) {
	t.Parallel()
	in := install(t, mayCall)

	t.Run("its users count in the type's workspaces and nowhere else", func(t *testing.T) {
		idp := startOrgIssuer(t)
		org := in.organisation(t, "a", idp.entry("", "claimMappings: {username: {claim: sub}, groups: {claim: groups}, extra: ["+
			`{key: example.org/team, valueExpression: '"blue"'}, {key: authorization.kcp.io/warrant, valueExpression: '"{}"'}]}`))
		org.addType("derived", "extend: {with: [{name: team, path: '"+org.path+"'}]}")
		far, near := org.typedChild("far", "team", "alpha"), org.typedChild("near", "team", "root")
		token := idp.token("ann", "staff", "system:masters", "system:kcp:admin")

		// The very first use waits for the keys.
		far.Post(tokenReviews, "{spec: {token: "+token+"}}").Has(".status.user.username", "ann")
		far.Post(tokenReviews, "{spec: {token: "+token+", audiences: [vault]}}").Has(".status.error", "invalid bearer token")
		org.Post(tokenReviews, "{spec: {token: "+token+"}}").Has(".status.error", "invalid bearer token")
		for _, member := range []*kit.Process{in.proxy, in.root, in.alpha} {
			for _, ws := range []space{far, near} {
				bearing(ws.Through(member), token).Post(reviews, "{}").Has(".status.userInfo.groups[*]", "staff system:authenticated").
					Has(".status.userInfo.extra", fmt.Sprintf(`{"authentication.kcp.io/cluster-name":[%q],`+
						`"authentication.kcp.io/scopes":["cluster:%s"],"example.org/team":["blue"]}`, ws.id, ws.id))
			}
		}
		ann := bearing(far.Client, token)
		ann.In(far.id).Get(kit.ConfigMaps).OK()
		bearing(far.Client, idp.token("bob")).Get("/api").Want(403)
		bearing(far.Client, idp.token("system:serviceaccount:default:default")).Get("/api").Want(401)
		bearing(far.Client, token[:len(token)-8]+"AAAAAAAA").Get("/api").Want(401)
		grant(org.Client, "ann", mayAll)
		below := far.child("below", "alpha")
		for _, elsewhere := range []string{"root", org.path, below.path, org.typedChild("d", "derived", "alpha").path, "root:missing",
			"*"} {
			ann.In(elsewhere).Get("/api").Want(401, "Unauthorized")
		}
		ann.At("").Get(access.WorkspacesPath).Want(401)
		ann.At("/services/apiexport/" + far.id + "/gadgets/clusters/" + far.id).Get("/api").Want(401)

		// Workspaces with the same entry share its keys: each of the two shards has read two documents.
		bearing(org.typedChild("more", "team", "alpha").Client, token).Get("/api").OK()
		if got := idp.calls.Load(); got != 4 {
			t.Errorf("the issuer has been called %d times", got)
		}
	})

	t.Run("a claimed name gains nothing outside", func(t *testing.T) {
		idp := startOrgIssuer(t)
		org := in.organisation(t, "b", idp.entry("", bySub))
		ws, vendor := org.typedChild("ws", "team", "alpha"), org.child("vendor", "root")
		kit.ExportGadgets(vendor.Client)
		vendor.addType("private", "")
		grant(vendor.Client, "alice", mayAll)
		grant(ws.Client, "alice", mayAll)
		shared := kit.NewClient(t, in.root.Master.Config).In("system:admin")
		shared.Post(rbac+"clusterrolebindings",
			"{metadata: {name: ops}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: ops}]}").OK()
		binding, child := kit.Binding("gadgets", vendor.path, "gadgets"),
			kit.Workspace("p", "type: {name: private, path: '"+vendor.path+"'}")

		claimed := bearing(ws.Client, idp.token("alice", "ops", "vetted"))
		claimed.Create(binding).Want(403, "no permission to bind")
		claimed.Create(child).Want(403, "verb='use'")
		// The owner that is recorded is that of the scope, and the child's required groups are not met by these.
		claimed.Post(kit.Workspaces, kit.Workspace("mine", kit.On("root"))).OK()
		ws.Await(kit.Workspaces+"/mine", phase, "Ready")
		mine := ws.In(ws.path + ":mine")
		kit.Contains(t, mine.Get(kit.LogicalCluster).Field(".spec.createdBy.extra"), "cluster:"+ws.id)
		mine.Patch(kit.LogicalCluster, "{metadata: {annotations: {authorization.kcp.io/required-groups: vetted}}}").OK()
		who := claimed.Post(reviews, "{}").Field(".status.userInfo")
		mine.Post("/apis/authorization.k8s.io/v1/subjectaccessreviews", "{spec: {nonResourceAttributes: {verb: get, path: /api}, "+
			strings.Replace(who[1:], `"username"`, `"user"`, 1)+"}").Has(".status.allowed", "false")

		alice := bearing(ws.Client, "alice")
		alice.Create(binding).OK()
		alice.Create(child).OK()
	})

	t.Run("a change holds at once", func(t *testing.T) {
		idp := startOrgIssuer(t)
		org := in.organisation(t, "c", idp.entry("", bySub))
		ann := bearing(org.typedChild("ws", "team", "alpha").Client, idp.token("ann"))
		const team = kit.WorkspaceTypes + "/team"
		for range 3 {
			ann.Get("/api").OK()
			org.Patch(team, "{spec: {authenticationConfigurations: null}}").OK()
			ann.Get("/api").Want(401)
			org.Patch(team, "{spec: {authenticationConfigurations: [{name: sso}]}}").OK()
			ann.Get("/api").OK()
			org.Patch(authConfigs+"/sso", "{spec: {jwt: ["+idp.entry("",
				bySub+", claimValidationRules: [{claim: sub, requiredValue: bob}]")+"]}}").OK()
			ann.Get("/api").Want(401)
			org.Patch(authConfigs+"/sso", "{spec: {jwt: ["+idp.entry("", bySub)+"]}}").OK()
		}
		watch := ann.Watch(kit.ConfigMaps + "?watch=true")
		org.Patch(authConfigs+"/sso", "{metadata: {finalizers: [example.org/keep]}}").OK()
		org.Delete(authConfigs + "/sso").OK()
		ann.Get("/api").Want(401)
		watch.Drain()
	})

	t.Run("each issuer fails alone", func(t *testing.T) {
		idp, broken := startOrgIssuer(t), startOrgIssuer(t)
		broken.keysURL.Store(new("http://" + strings.TrimPrefix(broken.url, "https://")))
		org := in.organisation(t, "d", broken.entry("", bySub), idp.entry("discoveryURL: '"+idp.url+"/elsewhere'", bySub))
		org.Patch(kit.WorkspaceTypes+"/team", "{spec: {authenticationConfigurations: [{name: missing}, {name: sso}]}}").OK()
		ws := org.typedChild("ws", "team", "alpha")
		bearing(ws.Client, idp.token("ann")).Get("/api").OK()
		if broken.connects.Load() > 0 {
			t.Error("an issuer is called for another's token")
		}
		for range 3 {
			bearing(ws.Client, broken.token("ann")).Get("/api").Want(401)
		}
		if got := broken.connects.Load(); got != 1 {
			t.Errorf("the broken issuer has had %d connections, but only its discovery document should be read, once", got)
		}
	})

	t.Run("the egress rule holds for all three addresses", func(t *testing.T) {
		closed, byDiscovery, byKeys := startOrgIssuerAt(t, "127.0.0.2"), startOrgIssuer(t), startOrgIssuer(t)
		byKeys.keysURL.Store(&closed.url)
		ws := in.organisation(t, "g", closed.entry("", bySub), byDiscovery.entry("discoveryURL: '"+closed.url+"/d'", bySub),
			byKeys.entry("", bySub)).typedChild("ws", "team", "alpha")
		for _, idp := range []*orgIssuer{closed, byDiscovery, byKeys} {
			bearing(ws.Client, idp.token("ann")).Get("/api").Want(401)
		}
		if closed.connects.Load() > 0 || byKeys.calls.Load() != 1 {
			t.Errorf("%d connections to the closed address, and %d calls to the open one", closed.connects.Load(), byKeys.calls.Load())
		}
	})

	t.Run("a bad configuration is refused when it is written", func(t *testing.T) {
		idp := startOrgIssuer(t)
		const costly = `claimMappings: {username: {expression: ` +
			`'dyn(claims.groups).all(a, dyn(claims.groups).all(b, a != "")) ? claims.sub : ""'}}`
		org, good := in.organisation(t, "e", idp.entry("", costly)), idp.entry("", bySub)
		for want, entries := range map[string][]string{
			"spec.jwt[0].claimMappings.username.expression": {idp.entry("", "claimMappings: {username: {expression: 'claims.'}}")},
			"can't both be set": {idp.entry("",
				"claimMappings: {username: {claim: sub, expression: claims.sub}}")},
			"URL scheme must be https":          {strings.Replace(good, "https:", "http:", 1)},
			"spec.jwt[0].issuer.url":            {strings.Replace(good, idp.url, "https://kcp.default.svc", 1)},
			"spec.jwt[0].issuer.audiences":      {strings.Replace(good, "[org]", "[]", 1)},
			"spec.jwt[1].issuer.url: Duplicate": {good, good},
			"at most 8":                         slices.Repeat([]string{good}, 9),
		} {
			org.Create(authConfig("bad", entries...)).Want(422, want)
		}
		kit.Contains(t, org.Create(authConfig("plain", good)).OK().Header.Get("Warning"), "username has no prefix")
		ws := org.typedChild("ws", "team", "root")
		bearing(ws.Client, idp.token("ann", slices.Repeat([]string{"g"}, 10)...)).Get("/api").OK()
		bearing(ws.Client, idp.token("ann", slices.Repeat([]string{"g"}, 150)...)).Get("/api").Want(401)
	})

	t.Run("a shard serves a type from another alone", func(t *testing.T) {
		idp := startOrgIssuer(t)
		ws := in.organisation(t, "f", idp.entry("", bySub)).typedChild("ws", "team", "alpha")
		in.root.Kill()
		bearing(ws.Through(in.alpha).In(ws.id), idp.token("ann")).Get(kit.ConfigMaps).OK()
	})
}
