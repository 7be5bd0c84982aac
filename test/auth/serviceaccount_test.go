package auth

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	accounts  = "/api/v1/namespaces/default/serviceaccounts"
	robotName = "system:serviceaccount:default:robot"
)

// bearing returns a client for the same URL that has only the token.
func bearing(c *kit.Client, token string) *kit.Client {
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = token
	return kit.NewClient(c.T, config)
}

// robot creates the service account of that name, and returns its client.
func (s space) robot() *kit.Client {
	s.T.Helper()
	s.Post(accounts, `{metadata: {name: robot}}`).OK()
	return bearing(s.Client, requestToken(s.Client, "robot", ""))
}

func requestToken(c *kit.Client, account, spec string) string {
	c.T.Helper()
	return c.Post(accounts+"/"+account+"/token", "{spec: {"+spec+"}}").Want(201).Field(".status.token")
}

func tokenSecret(name, account string) string {
	return fmt.Sprintf(
		`{metadata: {name: %s, annotations: {kubernetes.io/service-account.name: %s}}, type: kubernetes.io/service-account-token}`,
		name, account)
}

func decoded(t testing.TB, secret *kit.Response, key string) string {
	t.Helper()
	value, err := base64.StdEncoding.DecodeString(secret.OK().Field(".data." + key))
	kit.Must(t, err)
	return string(value)
}

func TestEachNamespaceKeepsItsDefaultAccount(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Get("/api/v1/serviceaccounts").Has(".items[*].metadata.namespace", "default kube-system")
	old := bearing(ws.Client, requestToken(ws.Client, "default", ""))
	old.Get("/api").OK()
	ws.Delete(accounts+"/default").Has(".kind", "ServiceAccount")
	ws.AwaitCode(accounts+"/default", 200)
	old.Get("/api").Want(401)
	ws.Post(accounts, `{metadata: {name: Not_Valid}}`).Want(422, "metadata.name")
}

func TestTokensWorkAtHomeOnly(t *testing.T) {
	t.Parallel()
	home, twin := newSpace(t), newSpace(t)
	bound := home.robot()
	legacy := bearing(home.Client, decoded(t, home.Post(secrets, tokenSecret("token", "robot")), "token"))
	twin.robot()
	for _, ws := range []space{home, twin} {
		ws.grant("view", "ServiceAccount", "robot")
	}
	twin.grant("cluster-admin", "Group", "system:serviceaccounts")
	for _, robot := range []*kit.Client{bound, legacy} {
		for _, client := range []*kit.Client{robot, robot.In(home.ID), robot.At("")} {
			client.Get(kit.ConfigMaps+"/kube-root-ca.crt").Has(kit.Annotation("kcp.io/cluster"), home.ID)
			client.Get(secrets).Want(403)
		}
		whoami(robot.At("")).Has(username, robotName).Has(groups,
			"system:serviceaccounts system:serviceaccounts:default system:authenticated").
			Has(scopes, "cluster:"+home.ID).Has(`.status.userInfo.extra.authentication\.kcp\.io/cluster-name[*]`, home.ID)
		robot.In(twin.Path).Get(kit.ConfigMaps).Want(403, denied)
		robot.In("root").Get(kit.Workspaces + "/~").Want(403)
		robot.At("").Get("/readyz").OK()
	}
}

func TestForeignAccounts(t *testing.T) {
	t.Parallel()
	home, host := newSpace(t), newSpace(t)
	robot := home.robot().In(host.Path)
	host.grant("cluster-admin", "ServiceAccount", "robot")
	host.grant("cluster-admin", "User", "system:anonymous")
	host.grant("view", "Group", "system:authenticated")
	robot.Get(kit.ConfigMaps).Want(403)
	host.grant(accessRole, "Group", "system:authenticated")
	robot.Get(kit.ConfigMaps).OK()
	robot.Get(secrets).Want(403)
	for _, subject := range [][2]string{
		{"User", "system:kcp:serviceaccount:" + home.ID + ":default:robot"}, {"Group", "system:cluster:" + home.ID},
	} {
		url := host.grant("edit", subject[0], subject[1])
		robot.Get(secrets).OK()
		host.Delete(url).OK()
	}

	local := host.robot()
	host.master().Patch(kit.LogicalCluster, `{metadata: {annotations: {authorization.kcp.io/required-groups: staff}}}`).OK()
	local.Get(secrets).OK()
	robot.Get(kit.ConfigMaps).Want(403)
	host.grant(accessRole, "Group", "system:cluster:"+home.ID)
	robot.Get(kit.ConfigMaps).OK()
}

func TestAnAccountFromElsewhereIsLocalNowhere(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	outsider := ws.user(robotName)
	outsider.Get("/api").Want(403)
	outsider.At("").Get("/api").Want(403)
	ws.grant("cluster-admin", "User", "system:kcp:serviceaccount:system:external:default:robot")
	outsider.Get(secrets).OK()
}

func TestAnAccountIsAdminOfWhatItCreates(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	robot := ws.robot()
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	robot.Create(kit.Workspace("own", "")).Has(".status.phase", "Ready")
	inChild := robot.In(ws.Path + ":own")
	inChild.Post(accounts, `{metadata: {name: robot}}`).OK()
	bearing(inChild, requestToken(inChild, "robot", "")).Get(secrets).Want(403)
}

func TestTokensDieWithWhatTheyAreBoundTo(t *testing.T) {
	t.Parallel()
	parent := newSpace(t)
	parent.Create(kit.Workspace("child", "")).OK()
	ws := parent.In(parent.Path + ":child")
	ws.Post(accounts, `{metadata: {name: robot}}`).OK()
	diesWith := func(token string, end func()) {
		t.Helper()
		client := bearing(ws, token).In("root")
		client.Get("/api").OK()
		end()
		client.Get("/api").Want(401)
	}
	recreate := func(url, name, manifest string) func() {
		return func() {
			ws.Delete(url + "/" + name).OK()
			ws.Post(url, manifest).OK()
		}
	}

	ws.Post(secrets, `{metadata: {name: anchor}}`).OK()
	diesWith(requestToken(ws, "robot", "boundObjectRef: {apiVersion: v1, kind: Secret, name: anchor}"),
		recreate(secrets, "anchor", `{metadata: {name: anchor}}`))
	legacy := ws.Post(secrets, tokenSecret("token", "robot"))
	equal(t, "ca.crt", decoded(t, legacy, `ca\.crt`), string(ws.Config.CAData))
	equal(t, "namespace", decoded(t, legacy, "namespace"), "default")
	diesWith(decoded(t, legacy, "token"), recreate(secrets, "token", tokenSecret("token", "robot")))
	diesWith(decoded(t, ws.Get(secrets+"/token"), "token"), func() { ws.Patch(secrets+"/token", `{data: {token: null}}`).OK() })
	diesWith(decoded(t, ws.Get(secrets+"/token"), "token"),
		recreate(accounts, "robot", `{metadata: {name: robot, finalizers: [example.io/hold]}}`))
	ws.AwaitCode(secrets+"/token", 404)
	diesWith(requestToken(ws, "robot", ""), func() { ws.Delete(accounts + "/robot").OK() })
	ws.Patch(accounts+"/robot", `{metadata: {finalizers: null}}`).OK()

	ws.Post(secrets, tokenSecret("orphan", "nobody")).OK()
	ws.Get(secrets).Has(kit.Names, "anchor")

	diesWith(requestToken(ws, "default", ""), func() {
		parent.Delete(kit.Workspaces + "/child").OK()
		parent.AwaitCode(kit.Workspaces+"/child", 404)
	})
}

func TestTokenRequests(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	const url = accounts + "/default/token"
	ws.Post(url, `{}`).Has(".kind", "TokenRequest").Has(".spec.expirationSeconds", "3600").Has(".spec.audiences[*]",
		"https://kcp.default.svc")
	ws.Post(url, `{spec: {expirationSeconds: 5}}`).Want(422, "less than 10 minutes")
	ws.Post(url, `{metadata: {name: other}}`).Want(422, "must match the service account name")
	ws.Post(url, `{metadata: {uid: other}}`).Want(409, "does not match")
	ws.Post(url, `{spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: a}}}`).Want(400, "cannot bind token")
	ws.Post(url, `{spec: {boundObjectRef: {apiVersion: v1, kind: Secret, name: a}}}`).Want(404, `secrets "a" not found`)
	ws.Post(accounts+"/nobody/token", `{}`).Want(404)
	ws.member("ann", "view").Post(url, `{}`).Want(403)

	forVault := requestToken(ws.Client, "default", "audiences: [vault]")
	bearing(ws.Client, forVault).Get("/api").Want(401)
	reviewToken(ws.Client, forVault).Has(".status.authenticated", "")
	reviewToken(ws.Client, forVault, "other", "vault").Has(".status.authenticated", "true").Has(".status.audiences[*]", "vault")
}

func TestKeysAndIssuersFromFlags(t *testing.T) {
	t.Parallel()
	newKey := func() (*rsa.PrivateKey, string) {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		kit.Must(t, err)
		text, err := keyutil.MarshalPrivateKeyToPEM(key)
		kit.Must(t, err)
		return key, kit.WriteFile(t, "key", asWindowsSavesIt(text))
	}
	current, currentFile := newKey()
	former, formerFile := newKey()
	unknown, _ := newKey()
	ws := newSpaceOn(t, coppicetest.Start(t, "--service-account-signing-key-file", currentFile, "--service-account-key-file", formerFile,
		"--service-account-issuer", "https://new.example", "--service-account-issuer", "https://old.example",
		"--api-audiences", "coppice", "--service-account-max-token-expiration", "2h"))

	token := ws.Post(accounts+"/default/token", `{spec: {expirationSeconds: 100000}}`).Has(".spec.expirationSeconds",
		"7200").Field(".status.token")
	// reissued has the same claims but one.
	reissued := func(key *rsa.PrivateKey, claim string, value any) *kit.Client {
		claims := jwt.MapClaims{}
		_, err := jwt.ParseWithClaims(token, claims, func(*jwt.Token) (any, error) { return current.Public(), nil },
			jwt.WithIssuer("https://new.example"), jwt.WithAudience("coppice"))
		kit.Must(t, err)
		claims[claim] = value
		signed, err := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(key)
		kit.Must(t, err)
		return bearing(ws.Client, signed)
	}
	bearing(ws.Client, token).Get("/api").OK()
	reissued(former, "iss", "https://old.example").Get("/api").OK()
	reissued(unknown, "iss", "https://new.example").Get("/api").Want(401)
	reissued(current, "iss", "https://other.example").Get("/api").Want(401)
	reissued(current, "exp", time.Now().Add(-time.Second).Unix()).Get("/api").Want(401)
	reissued(current, "nbf", time.Now().Add(time.Hour).Unix()).Get("/api").Want(401)

	// A token in a Secret names its workspace as kcp's do. One with the former name of that claim still holds.
	const claim = "kubernetes.io/serviceaccount/clusterName"
	claims := jwt.MapClaims{}
	_, _, err := jwt.NewParser().ParseUnverified(decoded(t, ws.Post(secrets, tokenSecret("token", "default")), "token"), claims)
	kit.Must(t, err)
	equal(t, claim, claims[claim], any(ws.ID))
	claims["kubernetes/serviceaccount/clusterName"] = ws.ID
	delete(claims, claim)
	older, err := jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(current)
	kit.Must(t, err)
	ws.Patch(secrets+"/token", `{stringData: {token: `+older+`}}`).OK()
	bearing(ws.Client, older).Get("/api").OK()
}

func asWindowsSavesIt(text []byte) string {
	return "\ufeff" + strings.ReplaceAll(string(text), "\n", "\r\n")
}
