package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// remote is a server of the test's own, which Coppice calls.
type remote struct {
	*httptest.Server
	ca []byte
}

func startRemote(t *testing.T, handler http.HandlerFunc) remote {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return remote{server, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}
}

// startWebhook returns the kubeconfig of a server that fills in reviews. It fails those for which answer returns false.
func startWebhook[R any](t *testing.T, answer func(*R) bool) string {
	server := startRemote(t, func(w http.ResponseWriter, req *http.Request) {
		var review R
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil || !answer(&review) {
			http.Error(w, "out of order", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(review); err != nil {
			t.Error(err)
		}
	})
	return coppicetest.Kubeconfig(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: server.ca}})
}

type issuer struct {
	remote
	t   *testing.T
	key *ecdsa.PrivateKey
}

func startIssuer(t *testing.T) issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	kit.Must(t, err)
	point, err := key.PublicKey.Bytes()
	kit.Must(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	return issuer{t: t, key: key, remote: startRemote(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		// One document serves for discovery and as the key set.
		_, _ = fmt.Fprintf(w,
			`{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys", "keys": [{"kty": "EC", "crv": "P-256", "x": %q, "y": %q}]}`,
			req.Host, encode(point[1:33]), encode(point[33:]))
	})}
}

// login returns the client of ann, whose token differs from a good one in these claims.
func (i issuer) login(c *kit.Client, changed jwt.MapClaims) *kit.Client {
	claims := jwt.MapClaims{
		"iss": i.URL, "aud": "coppice", "sub": "ann", "teams": []string{"blue"}, "org": "acme", "exp": time.Now().Add(time.Hour).Unix(),
	}
	maps.Copy(claims, changed)
	token, err := jwt.NewWithClaims(jwt.SigningMethodES256, claims).SignedString(i.key)
	kit.Must(i.t, err)
	return bearing(c, token)
}

func (i issuer) config(prefix string) string {
	return fmt.Sprintf("- issuer: {url: %q, audiences: [coppice], certificateAuthority: %q}\n  claimMappings: "+
		"{username: {expression: '%q + claims.sub'}}\n", i.URL, i.ca, prefix)
}

const configHeader = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\njwt:\n"

func TestOIDCFromFlags(t *testing.T) {
	t.Parallel()
	idp := startIssuer(t)
	root := kit.NewClient(t, coppicetest.Start(t, "--oidc-issuer-url", idp.URL, "--oidc-client-id", "coppice",
		"--oidc-ca-file", kit.WriteFile(t, "ca", asWindowsSavesIt(idp.ca)), "--oidc-signing-algs", "ES256",
		"--oidc-groups-claim", "teams", "--oidc-groups-prefix", "idp:", "--oidc-required-claim", "org=acme").Config("root"))
	ann := idp.login(root, nil)
	ann.AwaitCode("/api", 200)
	whoami(ann).Has(username, idp.URL+"#ann").Has(groups, "idp:blue system:authenticated")
	reviewToken(root, ann.Config.BearerToken).Has(".status.user.username", idp.URL+"#ann")
	for _, changed := range []jwt.MapClaims{{"aud": "other"}, {"org": "other"}, {"exp": 1}} {
		idp.login(root, changed).Get("/api").Want(401)
	}
	startIssuer(t).login(root, jwt.MapClaims{"iss": idp.URL}).Get("/api").Want(401)
}

func TestAuthenticationConfigReloads(t *testing.T) {
	t.Parallel()
	first, second, silent := startIssuer(t), startIssuer(t), startIssuer(t)
	silent.remote = startRemote(t, func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	path := kit.WriteFile(t, "config", asWindowsSavesIt([]byte(configHeader+silent.config("")+first.config("first:"))))
	root := kit.NewClient(t, coppicetest.Start(t, "--authentication-config", path).Config("root"))
	first.login(root, nil).AwaitCode("/api", 200)
	whoami(first.login(root, nil)).Has(username, "first:ann")
	second.login(root, nil).Get("/api").Want(401)
	silent.login(root, nil).Get("/api").Want(401)

	kit.Must(t, fileutil.WritePrivate(path, []byte(configHeader+second.config("second:"))))
	first.login(root, nil).AwaitCode("/api", 401)
	whoami(second.login(root, nil)).Has(username, "second:ann")
}

func TestStaticTokens(t *testing.T) {
	t.Parallel()
	path := kit.WriteFile(t, "tokens", asWindowsSavesIt([]byte("one,ann,1,\"staff,board\"\ntwo,bob,2\n")))
	ws := newSpaceOn(t, coppicetest.Start(t, "--token-auth-file", path))
	ann, bob := bearing(ws.Client, "one"), bearing(ws.Client, "two")
	ann.Get("/api").Want(403)
	ws.grant(accessRole, "Group", "board")
	ws.grant("cluster-admin", "User", "bob")
	whoami(ann).Has(username, "ann").Has(groups, "staff board system:authenticated")
	bob.Get(secrets).OK()
	bearing(ws.Client, "three").At("").Get("/healthz").Want(401)

	kit.Must(t, fileutil.WritePrivate(path, []byte("two,bob,2\n")))
	ann.AwaitCode("/api", 401)
	bob.Get(secrets).OK()
}

func TestTokenWebhook(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	webhook := startWebhook(t, func(review *authenticationv1.TokenReview) bool {
		calls.Add(1)
		review.Status.User.Username, review.Status.Authenticated = strings.CutPrefix(review.Spec.Token, "good-")
		return true
	})
	ws := newSpaceOn(t, coppicetest.Start(t, "--authentication-token-webhook-config-file",
		webhook, "--authentication-token-webhook-version", "v1"))
	ws.grant("cluster-admin", "User", "ann")
	robot := ws.robot()
	ws.Delete(accounts + "/robot").OK()
	robot.Get("/api").Want(401)
	whoami(bearing(ws.Client, "good-ann")).Has(username, "ann")
	bearing(ws.Client, "good-ann").Get(secrets).OK()
	equal(t, "calls of the webhook", calls.Load(), 1)
	bearing(ws.Client, "ann").Get("/api").Want(401)
	bearing(ws.Client, "good-"+robotName).Get("/api").Want(403)
}

func TestAuthorizationWebhook(t *testing.T) {
	t.Parallel()
	// A user is allowed in the workspace whose id is one of their groups.
	webhook := startWebhook(t, func(review *authorizationv1.SubjectAccessReview) bool {
		cluster := review.Spec.Extra["authorization.kcp.io/cluster-name"]
		review.Status.Allowed = len(cluster) == 1 && review.Spec.Groups[0] == cluster[0]
		review.Status.Denied, review.Status.Reason = review.Spec.User == "banned", "a private reason"
		return review.Spec.User != "unlucky"
	})
	flags := []string{"--authorization-webhook-config-file", webhook, "--authorization-webhook-version", "v1"}
	server := coppicetest.Start(t, flags...)
	ws, other := newSpaceOn(t, server), newSpaceOn(t, server)
	ann := ws.user("ann", ws.ID)
	ann.Get(secrets).OK()
	equal(t, "the refusal", ann.In(other.Path).Get(secrets).Want(403).Field(".message"),
		`secrets is forbidden: User "ann" cannot list resource "secrets" in API group "" in the namespace "default": access denied`)
	ann.Post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{spec: {namespace: default}}`).Has(".status.incomplete", "true")
	other.Post(accessReviews, `{spec: {user: ann, groups: [x], extra: {authorization.kcp.io/cluster-name: [x]}, `+
		listSecrets+`}}`).Has(".status.allowed", "false")
	ws.member("banned", "edit").Get(secrets).OK()
	for _, client := range []*kit.Client{ws.user("unlucky"), as(ws.user("unlucky"), "ann"), ws.user("unlucky").In("root:missing")} {
		client.Get(secrets).Want(503, "the authorization webhook is unavailable")
	}
	ws.master().Patch(kit.LogicalCluster, `{metadata: {annotations: {authorization.kcp.io/required-groups: staff}}}`).OK()
	ann.Get(secrets).Want(403)

	ws = newSpaceOn(t, coppicetest.Start(t, append(flags, "--authorization-order", "AlwaysAllowGroups,Webhook,RBAC")...))
	ws.member("banned", "edit").Get(secrets).Want(403, denied)
}
