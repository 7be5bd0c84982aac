package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestPolicyAndTokensOverARestart(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	token := requestToken(server.Admin, "default", "")
	shared := server.Master.In("system:admin")
	shared.Delete(clusterRoles + "/" + accessRole).OK()
	shared.Patch(clusterRoles+"/system:kcp:metrics-reader", `{rules: [{verbs: [get], nonResourceURLs: [/added]}]}`).OK()
	shared.Patch(clusterBindings+"/system:monitoring",
		`{metadata: {annotations: {rbac.authorization.kubernetes.io/autoupdate: "false"}}, subjects: null}`).OK()
	untouched := shared.Get(clusterRoles + "/cluster-admin").Field(".metadata.resourceVersion")

	server.Kill()
	server.Restart("--home-workspaces-home-creator-groups", "staff", "--authorization-always-allow-paths", "/livez,/metr*")
	bearing(server.Admin, token).Get("/api").OK()
	shared = server.Master.In("system:admin")
	shared.Get(clusterRoles + "/" + accessRole).OK()
	shared.Get(clusterRoles+"/system:kcp:metrics-reader").Has(".rules[*].nonResourceURLs[*]", "/added /metrics")
	shared.Get(clusterBindings+"/system:monitoring").Has(".subjects", "")
	shared.Get(clusterRoles+"/cluster-admin").Has(".metadata.resourceVersion", untouched)

	root := server.Master.In("root")
	as(root, "ann", "staff").Get(kit.Workspaces + "/~").OK()
	as(root, "bob").Get(kit.Workspaces+"/~").Want(403, "workspace access not permitted")
	anonymous := bearing(server.Master, "")
	anonymous.Get("/metrics").OK()
	anonymous.Get("/healthz").Want(401)
}

func TestReplicasAgreeOnASealedKey(t *testing.T) {
	t.Parallel()
	etcd := []string{"--etcd-servers", kit.Etcd(t)}
	sealed := append([]string{"--encryption-provider-config", kit.WriteFile(t, "encryption", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]`)}, etcd...)
	var replicas [2]*kit.Client
	var starting sync.WaitGroup
	for i := range replicas {
		starting.Go(func() { replicas[i] = kit.NewClient(t, coppicetest.Start(t, sealed...).Config("root")) })
	}
	starting.Wait()
	if t.Failed() {
		return
	}
	replicas[0].Post(accounts, `{metadata: {name: robot}}`).OK()
	robot := bearing(replicas[1], requestToken(replicas[0], "robot", ""))
	for range 5 {
		name := replicas[0].Post(bindings, binding("ClusterRole", "edit", "ServiceAccount", "robot")).OK().Field(".metadata.name")
		robot.Get(secrets).OK()
		replicas[0].Delete(bindings + "/" + name).OK()
		robot.Get(secrets).Want(403)
	}
	replicas[0].Delete(accounts + "/robot").OK()
	robot.Get("/api").Want(401)

	output, _ := kit.Coppice(t, append([]string{
		"start", "--root-directory", t.TempDir(), "--secure-port", "0",
	}, etcd...)...).CombinedOutput()
	kit.Contains(t, string(output), "--encryption-provider-config must be able to read it", "--encryption-provider-config")
}

func TestTheAuditEventHasTheFullReason(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	ws := newSpaceOn(t, coppicetest.Start(t, "--audit-log-path", log, "--audit-policy-file",
		kit.WriteFile(t, "policy", "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: Metadata}]")))
	eventOf := func(answer *kit.Response) (event auditv1.Event) {
		kit.Eventually(t, func() error {
			text, err := os.ReadFile(log)
			for line := range strings.Lines(string(text)) {
				if strings.Contains(line, answer.Header.Get("Audit-Id")) {
					return json.Unmarshal([]byte(line), &event)
				}
			}
			return errors.Join(err, fmt.Errorf("no event for %s", answer))
		})
		return event
	}
	const reason = "authorization.k8s.io/reason"
	ann := ws.user("ann")
	kit.Contains(t, eventOf(ann.Get(secrets).Want(403)).Annotations[reason], `the verb "access"`)
	kit.Contains(t, eventOf(ann.In("root:missing").Get(secrets).Want(403)).Annotations[reason], "does not exist")
	ws.member("ann", "view")
	kit.Contains(t, eventOf(ann.Get(secrets).Want(403)).Annotations[reason], "no binding allows it")
	impersonated := eventOf(as(ws.Client, "ann").Get(kit.ConfigMaps).OK())
	kit.Contains(t, impersonated.Annotations[reason], `of ClusterRole "view" to User "ann"`)
	equal(t, "users", impersonated.User.Username+" as "+impersonated.ImpersonatedUser.Username, "kcp-admin as ann")
	equal(t, "cluster", eventOf(ws.robot().At("").Get("/api").OK()).Annotations["kcp.io/cluster"], ws.ID)
}

func TestABadFlagGivesOneLineAndWritesNothing(t *testing.T) {
	t.Parallel()
	ca := newAuthority(t, "any")
	file := func(content string) string { return kit.WriteFile(t, "file", content) }
	junk, goodCA := file("junk"), file(string(ca.Cert))
	for _, flags := range [][]string{
		{"--token-auth-file", junk},
		{"--token-auth-file", file("one\tann\t1\ta,b,c")},
		{"--client-ca-file", junk},
		{"--client-ca-file", file(string(ca.Cert) + string(ca.Cert[:100]))},
		{"--root-ca-file", filepath.Join(t.TempDir(), "missing")},
		{"--tls-cert-file", goodCA, "--tls-private-key-file", junk},
		{"--requestheader-client-ca-file", goodCA, "--client-ca-file", goodCA},
		{"--requestheader-allowed-names", "front"},
		{"--authentication-config", junk},
		{"--authentication-config", file(configHeader + "- isuer: {}")},
		{"--authentication-config", file(configHeader + "- claimMappings: {username: {expression: '1 +'}}")},
		{"--authentication-config", file(configHeader), "--oidc-client-id", "a"},
		{"--oidc-client-id", "a"},
		{"--oidc-issuer-url", "not a URL", "--oidc-client-id", "a"},
		{"--authentication-token-webhook-config-file", junk},
		{"--authorization-webhook-config-file", junk},
		{"--authorization-order", "RBAC,Node"},
		{"--authorization-always-allow-paths", "healthz"},
		{"--service-account-signing-key-file", junk},
		{"--service-account-key-file", junk},
		{"--service-account-max-token-expiration", "1s"},
	} {
		directory := filepath.Join(t.TempDir(), "data")
		output, err := kit.Coppice(t, append([]string{
			"start", "--root-directory", directory, "--secure-port", "0",
		}, flags...)...).CombinedOutput()
		if err == nil || strings.Count(string(output), "\n") != 1 || !strings.Contains(string(output), flags[0]) {
			t.Errorf("want one line that names %s, got %v:\n%s", flags[0], err, output)
		}
		if _, err := os.Stat(directory); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: the root directory was made", flags[0])
		}
	}
}
