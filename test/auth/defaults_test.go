package auth

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAnIdentityProvidersSystemNamesGiveNoPower(t *testing.T) {
	t.Parallel()
	plain, mapped := startIssuer(t), startIssuer(t)
	issuer := func(i issuer, groups string) string {
		return fmt.Sprintf("- issuer: {url: %q, audiences: [coppice], certificateAuthority: %q}\n  claimMappings: "+
			"{username: {claim: sub, prefix: ''}, groups: %s}\n", i.URL, i.ca, groups)
	}
	// The webhook's tokens are the users that they stand for, as JSON.
	webhook := startWebhook(t, func(review *authenticationv1.TokenReview) bool {
		review.Status.Authenticated = json.Unmarshal([]byte(review.Spec.Token), &review.Status.User) == nil
		return true
	})
	ws := newSpaceOn(t, coppicetest.Start(t, "--authentication-allow-system-names", "system:monitor*",
		"--authentication-token-webhook-config-file", webhook, "--authentication-token-webhook-version", "v1",
		"--authentication-config", kit.WriteFile(t, "config", configHeader+issuer(plain, `{claim: teams, prefix: ""}`)+
			issuer(mapped, `{expression: "dyn(claims.teams).map(t, t == 'ops' ? 'system:kcp:admin' : t)"}`))))
	root := ws.In("root")
	plain.login(root, nil).AwaitCode("/api", 200)
	mapped.login(root, nil).AwaitCode("/api", 200)
	byWebhook := func(who string) *kit.Client { return bearing(ws.Client, string(kit.JSON(t, who))) }

	teams := []string{"blue", "system:masters", "system:kcp:admin", "apis.kcp.io:binding:system:authenticated", "system:monitoring"}
	for _, ann := range []*kit.Client{
		plain.login(root, jwt.MapClaims{"teams": teams}),
		byWebhook(`{username: ann, groups: ["` + strings.Join(teams, `","`) + `"]}`).In("root"),
	} {
		whoami(ann).Has(groups, "blue system:monitoring system:authenticated")
		ann.Get(secrets).Want(403)
	}
	whoami(mapped.login(root, jwt.MapClaims{"teams": []string{"ops", "system:masters"}})).Has(groups,
		"system:kcp:admin system:authenticated")

	ws.grant("cluster-admin", "ServiceAccount", "robot")
	global := "system:kcp:serviceaccount:" + ws.ID + ":default:robot"
	plain.login(root, jwt.MapClaims{"sub": global}).Get("/api").Want(401)
	byWebhook(`{username: "` + global + `"}`).Get("/api").Want(401)
	byWebhook(`{username: "` + robotName + `", extra: {authentication.kcp.io/cluster-name: ["` + ws.ID + `"]}}`).Get(secrets).Want(403)
	byWebhook(`{username: ann, extra: {authorization.kcp.io/warrant: ['{"user":"x","groups":["system:masters"]}']}}`).Get(secrets).Want(403)
}

func TestTheOIDCFlagsGiveNoSystemGroups(t *testing.T) {
	t.Parallel()
	idp := startIssuer(t)
	root := kit.NewClient(t, coppicetest.Start(t, "--oidc-issuer-url", idp.URL, "--oidc-client-id", "coppice",
		"--oidc-ca-file", kit.WriteFile(t, "ca", string(idp.ca)), "--oidc-signing-algs",
		"ES256", "--oidc-groups-claim", "teams").Config("root"))
	ann := idp.login(root, jwt.MapClaims{"teams": []string{"system:masters", "blue"}})
	ann.AwaitCode("/api", 200)
	whoami(ann).Has(groups, "blue system:authenticated")
}

func TestFilesThatWouldBeMisreadAreRefusedByLine(t *testing.T) {
	t.Parallel()
	const issuer = configHeader + "# the “staff” issuer\n- issuer: {url: 'https://127.0.0.1:1', audiences: [coppice]}\n"
	for _, c := range []struct{ flag, content, want string }{
		{"--token-auth-file", "user,token,uid,groups\nann,0f3a9c1d7e52b846,1,dev\n", "line 1: it may be a heading"},
		{"--token-auth-file", "Bearer,Login,ID,Teams\n0f3a9c1d7e52b846,ann,1,dev\n", "line 1: it may be a heading"},
		{
			"--authentication-config", issuer + "  claimMappings:\n    username:\n      claim: sub\n      prefix: “”\n",
			"line 9: it has the curly quote “",
		},
		{
			"--audit-policy-file", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [‘delete’]}]\n",
			"line 3: it has the curly quote ‘",
		},
	} {
		// The bad order ends a start that has taken the file.
		output, _ := kit.Coppice(t, "start", "--root-directory", t.TempDir(), "--secure-port", "0", "--authorization-order", "None",
			c.flag, kit.WriteFile(t, "file", asWindowsSavesIt([]byte(c.content)))).CombinedOutput()
		kit.Contains(t, string(output), c.flag, c.want)
	}
}

func TestNoUserLearnsTheNamesOfOtherTenants(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	name, _, _ := strings.Cut(strings.TrimPrefix(ws.Path, "root:"), ":")
	ann := ws.user("ann-" + ws.ID).In("root")
	home := ann.Get(kit.Workspaces + "/~").OK().Field(".spec.cluster")
	ann.In(home).Create(kit.Workspace("notes", "")).OK()
	ann.Get(kit.WorkspaceTypes + "/universal").OK()

	for _, stranger := range []*kit.Client{ann, ws.robot().In("root")} {
		for _, url := range append(resourceURLs(t, space{
			Workspace: ws.Workspace, Client: ws.In("root"), server: ws.server,
		}), kit.Workspaces+watching+"&timeoutSeconds=1") {
			if answer := stranger.Get(url); strings.Contains(string(answer.Body), ws.ID) && answer.Code == 200 ||
				strings.Contains(string(answer.Body), `"`+name+`"`) {
				t.Errorf("another tenant is named in %.300s", answer)
			}
		}
	}
	for what, ask := range map[string]func(name string) *kit.Response{
		"a get":    func(name string) *kit.Response { return ann.Get(kit.Workspaces + "/" + name) },
		"a create": func(name string) *kit.Response { return ann.Create(kit.Workspace(name, "")) },
		"a visit":  func(name string) *kit.Response { return ann.In("root:" + name).Get("/api") },
		"a bind":   func(name string) *kit.Response { return ann.In(home).Create(kit.Binding("b", "root:"+name, "x")) },
		"a type": func(name string) *kit.Response {
			return ann.In(home).Create(kit.Workspace("w", "type: {name: x, path: 'root:"+name+"'}"))
		},
		"a view": func(name string) *kit.Response {
			return ann.At("/services/apiexport/root:" + name + "/x/clusters/*").Get("/api")
		},
	} {
		equal(t, "the answer to "+what, strings.ReplaceAll(string(ask(name).Want(403).Body), name, "nobody"), string(ask("nobody").Body))
	}
}

func auditEvents(t *testing.T, path string) (events []auditv1.Event, text string) {
	t.Helper()
	content, err := os.ReadFile(path)
	kit.Must(t, err)
	for line := range strings.Lines(string(content)) {
		var event auditv1.Event
		kit.Must(t, json.Unmarshal([]byte(line), &event))
		events = append(events, event)
	}
	return events, string(content)
}

func TestChangesAreAuditedByDefault(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	log := filepath.Join(server.Directory, "audit.log")
	const password, encoded = "hunter2hunter2h", "aHVudGVyMmh1bnRlcjJo"
	server.Admin.Post(secrets, `{metadata: {name: pin}, stringData: {pin: `+password+`}}`).OK()
	kit.Eventually(t, func() error {
		if text, err := os.ReadFile(log); err != nil || len(text) == 0 {
			return fmt.Errorf("nothing has been written to %s", log)
		}
		return nil
	})
	server.Admin.Get(secrets + "/pin").OK()
	server.Admin.Patch(secrets+"/pin", `{immutable: maybe}`).Want(422, encoded)
	bearing(server.Admin, "wrong").Delete(secrets + "/pin").Want(401)
	as(server.Admin, "ann").Delete(secrets + "/pin").Want(403)
	server.Admin.Delete(secrets + "/pin").OK()
	kit.Must(t, server.Stop(syscall.SIGTERM))

	events, text := auditEvents(t, log)
	var got []string
	for _, e := range events {
		got = append(got, fmt.Sprintln(e.User.Username, e.Verb, e.Annotations["kcp.io/path"],
			e.ObjectRef.Resource, e.ObjectRef.Name, e.ResponseStatus.Code))
	}
	equal(t, "events", strings.Join(got, ""),
		"kcp-admin create root secrets pin 201\nkcp-admin patch root secrets pin 422\nkcp-admin "+
			"delete root secrets pin 403\nkcp-admin delete root secrets pin 200\n")
	if strings.Contains(text, password) || strings.Contains(text, encoded) {
		t.Errorf("the log has the Secret: %s", text)
	}
	info, err := os.Stat(log)
	kit.Must(t, err)
	equal(t, "mode", info.Mode().Perm(), 0o600)
}

func TestTheAuditLogIsBounded(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--audit-log-maxsize", "1", "--audit-log-maxbackup", "1")
	wordy := as(server.Admin, strings.Repeat("a", 60<<10))
	for range 60 {
		wordy.Delete(secrets + "/pin").Want(403)
	}
	var logs []string
	kit.Eventually(t, func() (err error) {
		if logs, err = filepath.Glob(filepath.Join(server.Directory, "audit*")); err == nil && len(logs) != 2 {
			err = fmt.Errorf("the files are %v", logs)
		}
		return err
	})
	kit.Must(t, server.Stop(syscall.SIGTERM))
	if _, text := auditEvents(t, filepath.Join(server.Directory, "audit.log")); len(text) > 1<<20 {
		t.Errorf("the log has %d bytes", len(text))
	}
}

func TestAnIdentityInTheURLEvadesNoAuditRule(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--audit-policy-file", kit.WriteFile(t, "policy",
		"apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: Metadata, "+
			"resources: [{group: tenancy.kcp.io, resources: [workspaces]}]}]"))
	url := kit.Workspaces + ":" + server.Admin.Get(kit.Exports+"/tenancy.kcp.io").OK().Field(".status.identityHash")
	server.Admin.Get(url).OK()
	kit.Must(t, server.Stop(syscall.SIGTERM))
	events, text := auditEvents(t, filepath.Join(server.Directory, "audit.log"))
	if len(events) != 1 || events[0].ObjectRef.Resource != "workspaces" || !strings.HasSuffix(events[0].RequestURI, url) {
		t.Errorf("the log has: %s", text)
	}
}
