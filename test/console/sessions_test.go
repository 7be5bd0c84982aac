package console

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/console"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/oidctest"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// visitor is a browser without a script, which follows no redirect.
type visitor struct {
	t      *testing.T
	client *http.Client
	cookie string
}

type answer struct {
	t *testing.T
	*http.Response
	text string
}

// newVisitor trusts the installation of a client.
func newVisitor(t *testing.T, of *kit.Client) *visitor {
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(of.Config))
	kit.Must(t, err)
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &visitor{t: t, client: &http.Client{Transport: transport, CheckRedirect: stay}}
}

// do takes headers as names, each followed by its value. It sends the last cookie that it has got to any address.
func (v *visitor) do(method, address, form string, headers ...string) answer {
	v.t.Helper()
	req, err := http.NewRequestWithContext(v.t.Context(), method, address, strings.NewReader(form))
	kit.Must(v.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Cookie", v.cookie)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	response, err := v.client.Do(req)
	kit.Must(v.t, err)
	body, err := io.ReadAll(response.Body)
	kit.Must(v.t, errors.Join(err, response.Body.Close()))
	for _, cookie := range response.Cookies() {
		if cookie.Value != "" {
			v.cookie = cookie.Name + "=" + cookie.Value
		}
	}
	return answer{v.t, response, string(body)}
}

func (v *visitor) get(address string, headers ...string) answer {
	v.t.Helper()
	return v.do(http.MethodGet, address, "", headers...)
}

// want looks for the texts in the body and the headers.
func (a answer) want(code int, texts ...string) answer {
	a.t.Helper()
	if a.StatusCode != code {
		a.t.Fatalf("%s %s: want %d, got %d %s", a.Request.Method, a.Request.URL, code, a.StatusCode, a.text)
	}
	kit.Contains(a.t, fmt.Sprint(a.Header, a.text), texts...)
	return a
}

func linkFor(c *kit.Client) string {
	return strings.TrimSpace(commandOf(c).Run("", "console", "--print"))
}

func visitorAs(t *testing.T, c *kit.Client) *visitor {
	v := newVisitor(t, c)
	v.get(linkFor(c)).want(303)
	return v
}

func (v *visitor) awaitEnd(page string) {
	v.t.Helper()
	kit.Eventually(v.t, func() error {
		if got := v.get(page); got.StatusCode != http.StatusSeeOther {
			return fmt.Errorf("the session still gets %s", got.Status)
		}
		return nil
	})
}

func TestSessions(t *testing.T) {
	t.Parallel()
	issuer := oidctest.Start(t, map[string][]string{"olga": nil})
	in := startInstallation(t, issuer.Flags()...)
	t.Run("while all is up", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T, *installation){
			"links": testLinks, "matrix": testConsoleMatrix, "credentials": testSessionsEndWithCredentials, "kubeconfig": testKubeconfig,
			"tenant's issuer": testATenantsOwnIssuer,
			"issuer":          func(t *testing.T, in *installation) { testIssuersSessions(t, in, issuer) },
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, in)
			})
		}
	})
	admin := visitorAs(t, in.admin(t))
	in.root.Kill()
	if got := admin.get(in.proxy.URL+"/console/").want(503, "is unavailable"); strings.Contains(got.text, "127.0.0.1") {
		t.Errorf("the page tells where the root shard is: %s", got.text)
	}
	in.root.Restart()
	admin.get(in.root.URL+"/console/").want(200, "kcp-admin")
}

func testLinks(t *testing.T, in *installation) {
	ann := as("ann", in.admin(t))
	link, v := linkFor(ann), newVisitor(t, ann)
	// Neither another site nor a browser that looks ahead uses it up.
	v.get(link, "Sec-Fetch-Site", "cross-site").want(200, "signs you in as <strong><bdi>ann")
	v.get(link, "Sec-Purpose", "prefetch").want(200)
	v.do(http.MethodPost, link, "", "Sec-Fetch-Site", "cross-site").want(403)
	v.cookie = "__Secure-coppice-session=" + link[strings.Index(link, "=")+1:]
	v.get(in.proxy.URL+"/console/").want(303, "/console/sign-in")

	v.get(link).want(303, "Path=/console;", "HttpOnly", "Secure", "SameSite=Lax")
	for _, member := range []*kit.Process{in.root, in.alpha, in.proxy} {
		newVisitor(t, ann).get(strings.Replace(link, in.proxy.URL, member.URL, 1)).want(410, "has been used")
		v.get(member.URL+"/console/").want(200, `<bdi id="user">ann`, "default-src 'none'", "frame-ancestors 'none'", "no-store")
		v.get(member.URL + "/clusters/root/api").want(401)
		v.get(member.URL+"/clusters/root/api", "Authorization", "Bearer "+v.cookie[strings.Index(v.cookie, "=")+1:]).want(401)
		v.get(member.URL + "/clusters/root/console/").want(401)
	}
	v.do(http.MethodPost, in.proxy.URL+"/console/links", "").want(401) // a session makes no further one
	v.do(http.MethodPost, in.alpha.URL+"/console/sign-out", "").want(303, "Max-Age=0")
	v.get(in.proxy.URL+"/console/").want(303, "/console/sign-in") // even for someone who has kept the cookie

	kit.Contains(t, failsWith(t, 1, commandOf(in.admin(t)), "console", "--print", "--as", "ann"), "cannot impersonate")
	opened := filepath.Join(t.TempDir(), "opened")
	script := kit.WriteFile(t, "browser", "#!/bin/sh\nprintf %s \"$1\" > "+opened+".tmp && mv "+opened+".tmp "+opened+"\n")
	kit.Must(t, os.Chmod(script, 0o700))
	coppice := commandOf(ann)
	coppice.Env = append(coppice.Env, "BROWSER="+script)
	coppice.Run("", "console")
	kit.Eventually(t, func() error {
		address, err := os.ReadFile(opened)
		if err == nil {
			v.get(string(address)).want(303, "__Secure-coppice-session")
		}
		return err
	})
}

// testConsoleMatrix takes its routes from the console, so a new one is tested without being named here.
func testConsoleMatrix(t *testing.T, in *installation) {
	ws := in.admin(t).CreateChild("private", kit.On("alpha"))
	ws.CreateChild("child", "")
	kit.ExportGadgets(ws)
	ws.Create(kit.Binding("gadgets", "", "gadgets")).OK()
	ws.Post(kit.ConfigMaps, `{metadata: {name: gadgets}, data: {a: confidential}}`).OK()
	grant(ws, "bob", accessRole)
	before := ws.Get(kit.ConfigMaps + "/gadgets").OK().Field(".metadata.resourceVersion")
	fill := strings.NewReplacer(
		"{workspace}", "root:private", "{resource}", "configmaps.v1", "{namespace}", "default", "{name}", "gadgets", "{$}", "")
	const form = "name=private&export=root:private:gadgets&role=view&life=1h&base={}&text={metadata: {name: sneaked}}"
	anonymous, stranger, member := newVisitor(t, ws), visitorAs(t, as("eve", in.admin(t))), visitorAs(t, as("bob", ws))
	admin := visitorAs(t, ws)
	for _, route := range console.Routes() {
		address := in.proxy.URL + "/console" + fill.Replace(route.Path)
		if route.Method == http.MethodPost {
			admin.do(route.Method, address, form, "Sec-Fetch-Site", "same-site").want(403, "cross-origin")
			admin.do(route.Method, address, form, "Origin", "https://elsewhere.example").want(403, "cross-origin")
		}
		if route.Public {
			continue
		}
		refused := map[string]int{http.MethodGet: 303, http.MethodPost: 401}[route.Method]
		anonymous.do(route.Method, address, form).want(refused)
		anonymous.do(route.Method, address, form, "Authorization", "Bearer "+ws.Config.BearerToken).want(refused)
		if route.Path == "/{$}" || route.Path == "/home" {
			continue // each user's own
		}
		for who, v := range map[string]*visitor{"stranger": stranger, "member": member} {
			got := v.do(route.Method, address, form)
			open := who == "member" && route.Method == http.MethodGet &&
				slices.Contains([]string{"", "/kinds", "/kubeconfig"}, strings.TrimPrefix(route.Path, "/ws/{workspace}"))
			if (open && got.StatusCode != http.StatusOK) || (!open && got.StatusCode != http.StatusForbidden) ||
				strings.Contains(got.text, "confidential") || strings.Contains(got.text, "child") {
				t.Errorf("%s %s gives a %s %d: %s", route.Method, address, who, got.StatusCode, got.text)
			}
		}
	}
	ws.Get(kit.ConfigMaps+"/gadgets").Has(".metadata.resourceVersion", before)
	ws.Get(kit.ConfigMaps + "/sneaked").Want(404)

	for page, code := range map[string]int{
		"/ws/*": 400, "/ws/root:private%2F..%2Froot": 400, "/ws/root:private/kinds/configmaps.v1/default/..%2Fx": 400,
		"/ws/root:private/kinds/configmaps.%2E%2E": 404, "/nothing": 404, "/static/..%2Ftemplates%2Flayout.html": 400,
		"/ws/root:private/kinds/configmaps.v1?from=../../x": 400,
	} {
		admin.get(in.proxy.URL + "/console" + page).want(code)
	}
}

func testSessionsEndWithCredentials(t *testing.T, in *installation) {
	ws := in.admin(t).CreateChild("robots", kit.On("alpha"))
	const accounts = "/api/v1/namespaces/default/serviceaccounts"
	ws.Post(accounts, `{metadata: {name: robot}}`).OK()
	config := rest.AnonymousClientConfig(ws.Config)
	config.BearerToken = ws.Post(accounts+"/robot/token", `{spec: {}}`).OK().Field(".status.token")
	robot, page := kit.NewClient(t, config), in.proxy.URL+"/console/ws/root:robots"
	v, unused := visitorAs(t, robot), linkFor(robot)
	v.get(page).want(200, "system:serviceaccount:default:robot")
	ws.Delete(accounts + "/robot").OK()
	v.get(page).want(303, "done=ended")
	v.get(unused).want(303)
	v.get(page).want(303, "done=ended")
}

func testKubeconfig(t *testing.T, in *installation) {
	ws := in.admin(t).CreateChild("lent", kit.On("alpha"))
	got := visitorAs(t, ws).do(http.MethodPost, in.proxy.URL+"/console/ws/root:lent/kubeconfig", "role=view&life=1h").
		want(200, "attachment; filename=lent.kubeconfig")
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(got.text))
	kit.Must(t, err)
	viewer := kit.NewClient(t, config)
	viewer.Get(kit.ConfigMaps).OK()
	viewer.Post(kit.ConfigMaps, kit.ConfigMap("name: a")).Want(403)
}

func testIssuersSessions(t *testing.T, in *installation, issuer *oidctest.Provider) {
	admin := in.admin(t)
	v, pool := newVisitor(t, admin), x509.NewCertPool()
	pool.AppendCertsFromPEM(slices.Concat(issuer.CA, admin.Config.CAData))
	v.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool}}
	next := func(a answer) string {
		address, err := a.Location()
		kit.Must(t, err)
		return address.String()
	}
	callback := func(then string) string {
		form := next(v.get(next(v.get(in.proxy.URL+"/console/login?then="+url.QueryEscape(then)).want(303, "code_challenge="))))
		return next(v.get(next(v.do(http.MethodPost, form, "username=olga&password="+oidctest.Password))))
	}
	issuer.Lifetime.Store(4)
	back := callback("//elsewhere.example/console/")
	newVisitor(t, admin).get(back).want(400, "not started in this browser")
	if to := next(v.get(back).want(303)); to != in.proxy.URL+"/console/" {
		t.Errorf("signing in leads to %s", to)
	}
	// The session outlasts its first token, though each refresh token works only once.
	kit.Eventually(t, func() error {
		var pages sync.WaitGroup
		for range 3 {
			pages.Go(func() {
				if got := v.get(in.proxy.URL + "/console/"); got.StatusCode != http.StatusOK {
					t.Errorf("the session has got %s", got.Status)
				}
			})
		}
		if pages.Wait(); issuer.Refreshes.Load() < 2 {
			return errors.New("the token has not been renewed twice")
		}
		return nil
	})
}

func testATenantsOwnIssuer(t *testing.T, in *installation) {
	issuer, org := oidctest.Start(t, map[string][]string{"ann": nil}), in.admin(t).CreateChild("org", kit.On("root"))
	org.Create(fmt.Sprintf(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceAuthenticationConfiguration, metadata: {name: sso},
		spec: {jwt: [{issuer: {url: %q, audiences: [coppice], certificateAuthority: %q}, claimMappings: {username: {claim: sub}}}]}}`,
		issuer.URL, issuer.CA)).OK()
	org.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: own},
		spec: {extend: {with: [{name: universal, path: root}]}, authenticationConfigurations: [{name: sso}]}}`).OK()
	shop := org.CreateChild("shop", "type: {name: own, path: 'root:org'}, location: {selector: {matchLabels: {name: alpha}}}")
	grant(shop, "ann", "cluster-admin")
	grant(org, "ann", "cluster-admin") // which is for the installation's ann
	config := rest.AnonymousClientConfig(shop.Config)
	config.BearerToken = issuer.Token("ann")
	v, at := visitorAs(t, kit.NewClient(t, config)), in.proxy.URL+"/console"
	v.get(at+"/").want(303, "/console/ws/root:org:shop")
	v.get(at+"/ws/root:org/kinds").want(403, "does not count here")
	for _, page := range []string{"", "/new", "/catalog", "/kinds/secrets.v1"} {
		if got := v.get(at + "/ws/root:org:shop" + page).want(200); strings.Contains(got.text, "note waiting") {
			t.Errorf("the page has a warning: %s", got.text)
		}
	}
	org.Delete("/apis/tenancy.kcp.io/v1alpha1/workspaceauthenticationconfigurations/sso").OK()
	v.awaitEnd(at + "/ws/root:org:shop")
}

// TestSessionsOnReplicas also has a user with a client certificate, whose authority is then replaced.
func TestSessionsOnReplicas(t *testing.T) {
	t.Parallel()
	authority, err := pki.NewAuthority("users")
	kit.Must(t, err)
	file := kit.WriteFile(t, "ca.crt", string(authority.Cert))
	flags := []string{"--etcd-servers", kit.Etcd(t), kit.KeyFile(t), "--client-ca-file", file}
	one, other := kit.StartProcess(t, flags...), kit.StartProcess(t, flags...)
	pair, err := authority.IssueClient("carla")
	kit.Must(t, err)
	config := rest.AnonymousClientConfig(one.Admin.Config)
	config.CertData, config.KeyData = pair.Cert, pair.Key
	link, v := linkFor(kit.NewClient(t, config)), newVisitor(t, one.Admin)
	v.get(strings.Replace(link, one.URL, other.URL, 1)).want(303)
	newVisitor(t, one.Admin).get(link).want(410)
	v.get(one.URL+"/console/").want(200, "carla")

	replacement, err := pki.NewAuthority("others")
	kit.Must(t, err)
	kit.Must(t, os.WriteFile(file, replacement.Cert, 0o600))
	v.awaitEnd(other.URL + "/console/")
	v.get(one.URL + "/console/").want(303)
}
