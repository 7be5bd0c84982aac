package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/app/cli/login"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/oidctest"
)

// person has a home directory, and runs the programs that are on the PATH.
type person struct {
	*testing.T
	home string
	idp  *oidctest.Provider
}

func (p person) kubeconfig() string { return filepath.Join(p.home, ".kube", "config") }

func (p person) command(program string, args ...string) *exec.Cmd {
	if program != "coppice" {
		program = kit.Program(p, program)
	}
	command := exec.CommandContext(p.Context(), program, args...)
	command.Env = []string{"HOME=" + p.home, "PATH=" + os.Getenv("PATH"), "BROWSER=true"}
	return command
}

func (p person) run(program string, args ...string) string {
	p.Helper()
	output, err := p.command(program, args...).CombinedOutput()
	if err != nil {
		p.Fatalf("%s %q: %v: %s", program, args, err, output)
	}
	return string(output)
}

func (p person) fails(want, program string, args ...string) {
	p.Helper()
	output, err := p.command(program, args...).CombinedOutput()
	if err == nil || !strings.Contains(string(output), want) {
		p.Fatalf("%s %q should fail with %q: %v: %s", program, args, want, err, output)
	}
}

// loginWith runs coppice login, and gives browse the address that it shows.
func (p person) loginWith(browse func(address string), args ...string) (string, error) {
	p.Helper()
	var stdout, stderr bytes.Buffer
	command := p.command("coppice", append([]string{"login"}, args...)...)
	command.Stdout = &stdout
	talk, err := command.StderrPipe()
	kit.Must(p, errors.Join(err, command.Start()))
	for lines := bufio.NewScanner(io.TeeReader(talk, &stderr)); lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "  https://"); ok {
			browse("https://" + address)
		}
	}
	err = command.Wait()
	return stderr.String() + stdout.String(), err
}

func (p person) login(user string, args ...string) {
	p.Helper()
	output, err := p.loginWith(func(address string) { p.idp.SignIn(address, user) }, args...)
	if err != nil || !strings.Contains(output, `Logged in as "`+user+`"`) {
		p.Fatalf("coppice login %q: %v: %s", args, err, output)
	}
}

// session returns the path and the content of the one login.
func (p person) session() (login.File, *login.Session) {
	p.Helper()
	config, err := clientcmd.LoadFromFile(p.kubeconfig())
	kit.Must(p, err)
	file := login.File(kubeconfig.SessionOf(config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]))
	session, err := file.Load()
	kit.Must(p, err)
	return file, session
}

// age does to the session what the passing of its token's life would.
func (p person) age() {
	p.Helper()
	file, session := p.session()
	session.IDToken, session.RenewAt, session.ExpiresAt = "expired", time.Now().Add(-time.Minute), time.Now()
	kit.Must(p, file.Save(session))
}

const otherCluster = `# mine
apiVersion: v1
kind: Config
current-context: other
clusters:
- name: other # at home
  cluster: {server: "https://other.example"}
contexts:
- name: other
  context: {cluster: other, user: me}
users:
- name: me
  user: {token: abc}
`

func TestLoggingIn(t *testing.T) {
	t.Parallel()
	users := map[string][]string{"ann": {"staff"}, "bob": nil}
	idp := oidctest.Start(t, users)
	server := coppicetest.Start(t, append(idp.Flags(), "--webhook-allow-cidrs=127.0.0.1/32")...)
	ws := server.Workspace(t)
	admin := kit.NewClient(t, ws.Config())
	admin.Post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		`{metadata: {name: staff}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: Group, name: staff}]}`).OK()
	signedIn := rest.AnonymousClientConfig(ws.Config())
	signedIn.BearerToken = idp.Token("ann")
	kit.NewClient(t, signedIn).AwaitCode("/api", 200) // the server has the provider's keys
	target := []string{server.URL(), "--certificate-authority", kit.WriteFile(t, "ca.crt", string(signedIn.CAData))}

	t.Run("browser, renewal and logout", func(t *testing.T) {
		ann := person{t, t.TempDir(), idp}
		kit.Must(t, errors.Join(os.Mkdir(filepath.Dir(ann.kubeconfig()), 0o700),
			os.WriteFile(ann.kubeconfig(), []byte(otherCluster), 0o600)))
		ann.fails("does not come from coppice login", "coppice", "logout")
		ann.fails(`uses the name "other"`, "coppice", append([]string{"login", "--context", "other"}, target...)...)
		ann.login("ann", target...)
		kit.Contains(t, ann.run("coppice", "workspaces"), ws.Path+"   cluster-admin")
		ann.run("coppice", "ws", ":"+ws.Path)
		ann.run("kubectl", "create", "configmap", "hers")
		ann.run("helm", "list")
		file, first := ann.session()
		if info, err := os.Stat(string(file)); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the session's file is %v: %v", info, err)
		}

		// The provider takes each refresh token once.
		ann.age()
		var running errgroup.Group
		for range 6 {
			kubectl := ann.command("kubectl", "get", "configmap", "hers")
			running.Go(kubectl.Run)
		}
		kit.Must(t, running.Wait())
		_, second := ann.session()
		if got := idp.Refreshes.Load(); got != 1 || second.RefreshToken == first.RefreshToken {
			t.Errorf("six runs of kubectl have renewed %d times", got)
		}

		// A spent one ends the login, and logging in again keeps the workspace.
		kit.Must(t, file.Save(first))
		ann.age()
		ann.fails("run coppice login", "kubectl", "get", "configmaps")
		ann.login("ann")
		ann.run("kubectl", "get", "configmap", "hers")

		_, last := ann.session()
		kit.Contains(t, ann.run("coppice", "logout"), "Logged out")
		if text, err := os.ReadFile(ann.kubeconfig()); err != nil || string(text) != otherCluster {
			t.Errorf("the kubeconfig is not what it was before the login: %v\n%s", err, text)
		}
		ann.fails("not logged in", "coppice", "credential", string(file))
		last.RenewAt, last.ExpiresAt = time.Time{}, time.Time{}
		kit.Must(t, file.Save(last))
		ann.fails("not logged in", "coppice", "credential", string(file)) // since a copy of the refresh token is revoked too
	})

	t.Run("device, with no kubeconfig yet", func(t *testing.T) {
		bob := person{t, t.TempDir(), idp}
		bob.login("bob", append(target, "--device")...)
		bob.age()
		kit.Contains(t, bob.run("kubectl", "auth", "whoami"), "bob")
		if listed := bob.run("coppice", "workspaces"); strings.Contains(listed, ws.Path) {
			t.Errorf("bob is told of\n%s", listed)
		}

		// While the provider is away, a token that is due still serves.
		file, session := bob.session()
		session.RenewAt, session.Login.Issuer = time.Now(), idp.URL+"/away"
		kit.Must(t, file.Save(session))
		kit.Contains(t, bob.run("kubectl", "auth", "whoami"), "bob", "Your token expires at")
		kit.Contains(t, bob.run("coppice", "logout"), "has not revoked")
		bob.fails("no kubeconfig", "coppice", "workspaces")
	})

	t.Run("at the issuer of the manual's organisation", func(t *testing.T) {
		carl := person{t, t.TempDir(), oidctest.Start(t, map[string][]string{"carl": {"sales"}})}
		page, err := os.ReadFile(filepath.Join(kit.Root(), "docs", "reference", "workspace-authentication.md"))
		kit.Must(t, err)
		manifests := strings.Replace(strings.TrimPrefix(strings.Split(string(page), "```")[1], "yaml"),
			`"https://login.acme.example"`, fmt.Sprintf("%q, certificateAuthority: %q", carl.idp.URL, carl.idp.CA), 1)
		owner := "--kubeconfig=" + coppicetest.Kubeconfig(t, ws.Config())
		carl.run("kubectl", "apply", owner, "-f", kit.WriteFile(t, "sso.yaml", manifests))
		carl.run("coppice", "create", "workspace", "shop", owner, "--type", ws.Path+":project")
		carl.run("coppice", "grant", "edit", owner, "--group", "acme:sales", "-w", "shop")
		output, err := carl.loginWith(func(address string) { carl.idp.SignIn(address, "carl") },
			server.URL()+"/clusters/"+ws.Path+":shop", target[1], target[2], "--oidc-issuer-url", carl.idp.URL,
			"--oidc-client-id", oidctest.ClientID, "--oidc-ca-file", kit.WriteFile(t, "idp.crt", string(carl.idp.CA)))
		if err != nil || !strings.Contains(output, `"acme:carl@example.com"`) {
			t.Fatalf("%v: %s", err, output)
		}
		carl.age()
		carl.run("kubectl", "create", "configmap", "his")
		carl.fails("does not accept", "coppice", "ws", "..")
	})

	t.Run("failures leave nothing", func(t *testing.T) {
		eve := person{t, t.TempDir(), oidctest.Start(t, users)}
		eve.fails("--certificate-authority", "coppice", "login", server.URL())
		eve.fails("must look like", "coppice", "login", "http://"+strings.TrimPrefix(server.URL(), "https://"))
		eve.fails("no login to repeat", "coppice", "login")
		eve.fails("loopback", "coppice", append([]string{"login", "--redirect-url", "http://platform.example:80/"}, target...)...)
		eve.fails("nobody has signed in", "coppice", append([]string{"login", "--timeout", "300ms"}, target...)...)

		// An answer with another state is ignored, and a refusal is passed on.
		output, err := eve.loginWith(func(address string) {
			parsed, err := url.Parse(address)
			kit.Must(t, err)
			browser := kit.NewClient(t, &rest.Config{Host: parsed.Query().Get("redirect_uri")})
			browser.Get("?code=planted&state=other").Want(400)
			browser.Get("?error=access_denied&state=" + parsed.Query().Get("state")).OK()
		}, target...)
		if err == nil || !strings.Contains(output, "access_denied") {
			t.Errorf("after a refusal: %v: %s", err, output)
		}
		output, err = eve.loginWith(func(address string) { eve.idp.SignIn(address, "ann") },
			append(target, "--oidc-issuer-url", eve.idp.URL,
				"--oidc-client-id", oidctest.ClientID, "--oidc-ca-file", kit.WriteFile(t, "idp.crt", string(eve.idp.CA)))...)
		if err == nil || !strings.Contains(output, "does not accept") {
			t.Errorf("with another issuer: %v: %s", err, output)
		}
		if left, err := os.ReadDir(eve.home); err != nil || len(left) > 0 {
			t.Errorf("the home directory has %v: %v", left, err)
		}
	})
}
