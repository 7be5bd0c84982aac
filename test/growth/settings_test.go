package growth

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

func restart(t *testing.T, server *kit.Process, flags ...string) {
	t.Helper()
	kit.Must(t, server.Stop(syscall.SIGTERM))
	server.Restart(flags...)
}

func authorityFile(t *testing.T) string {
	authority, err := pki.NewAuthority("users")
	kit.Must(t, err)
	return kit.WriteFile(t, "ca.crt", string(authority.Cert))
}

func auditPolicy(t *testing.T, rules string) string {
	return "--audit-policy-file=" + kit.WriteFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\n"+rules)
}

func encrypting(t *testing.T, key string) string {
	return "--encryption-provider-config=" + kit.WriteFile(t, "encryption.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [configmaps], providers: [{secretbox: {keys: [{name: a, secret: `+
		strings.Repeat(key, 43)+`=}]}}, {identity: {}}]}]`)
}

func TestAMemberWithOtherSettingsIsRefused(t *testing.T) {
	t.Parallel()
	clients := "--client-ca-file=" + authorityFile(t)
	root := kit.StartRoot(t, clients, auditPolicy(t, "rules: [{level: Metadata}]"),
		encrypting(t, "A"), "--webhook-deny-cidrs=192.0.2.0/24,198.51.100.0/24",
		"--service-account-max-token-expiration=2h", "--token-auth-file", kit.WriteFile(t, "tokens.csv", users))
	alpha := kit.NewProcess(t, "start", "--join", root.Invite("shard", "alpha"))
	join := []string{"start", "--join", root.Invite("shard", "alpha"), "--root-directory", alpha.Directory}
	const missing = "audit-policy-file,client-ca-file,encryption-provider-config,service-account-max-token-expiration,webhook-deny-cidrs"
	refuses(t, "--allow-different-settings="+missing, join...)

	// The same in other words, and with keys of its own.
	same := []string{
		clients, auditPolicy(t, "# ours\r\nrules:\r\n- level: Metadata\r\n"), encrypting(t, "E"),
		"--webhook-deny-cidrs=198.51.100.0/24,192.0.2.0/24",
		"--service-account-max-token-expiration=120m",
	}
	for cause, flag := range map[string]string{
		"webhook-allow-cidrs is [10.0.0.0/8] here, and [] on the root shard": "--webhook-allow-cidrs=10.0.0.0/8",
		"audit-log-path is off here":                                         "--audit-log-path=",
		"audit-policy-file is the policy":                                    auditPolicy(t, "rules: [{level: None}]"),
		`"audit" is none of`:                                                 "--allow-different-settings=audit",
	} {
		refuses(t, cause, slices.Concat(join, same, []string{flag})...)
	}
	root.Admin.Get(kit.Shards).Has(kit.Names, "root")
	alpha.Restart(append(same, "--webhook-allow-cidrs=10.0.0.0/8", "--allow-different-settings=webhook-allow-cidrs")...)
	bearing(root.Admin.Through(alpha), "alice").Post(reviews, "{}").Has(".status.userInfo.username", "alice")

	proxy := []string{
		"proxy", "--join", root.Invite("proxy", "front"), "--root-directory", t.TempDir(), "--client-ca-file", authorityFile(t),
	}
	for range 2 {
		refuses(t, "--allow-different-settings=client-ca-file", proxy...)
	}
	root.AddProxy("front").Admin.Get(kit.Shards).OK()
}

func TestASettingChangesOneShardAtATime(t *testing.T) {
	t.Parallel()
	const deny = "--webhook-deny-cidrs=192.0.2.0/24"
	before, after := "--client-ca-file="+authorityFile(t), "--client-ca-file="+authorityFile(t)
	root := kit.StartRoot(t, before)
	alpha, proxy := root.AddShard("alpha", before), root.AddProxy("front", before)
	restart(t, root, after, deny)
	root.Admin.Await(kit.Shards+"/alpha", kit.Condition("SettingsMatch", "message"),
		"These settings are not the root shard's: client-ca-file, webhook-deny-cidrs")
	for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
		root.Admin.Post(kit.Workspaces, kit.Workspace(name, "")).Has(kit.Annotation("core.kcp.io/shard"), "root")
	}

	// Those that are behind still start.
	for _, behind := range []*kit.Process{alpha, proxy} {
		behind.Kill()
		behind.Restart()
	}
	root.Admin.Through(proxy).Post(kit.Workspaces, kit.Workspace("far", kit.On("alpha"))).Has(phase, "Ready")
	restart(t, alpha, after, deny)
	root.Admin.Await(kit.Shards+"/alpha", kit.Condition("SettingsMatch", "status"), "")
	kit.Must(t, alpha.Stop(syscall.SIGTERM))
	refuses(t, "webhook-deny-cidrs is off here", "start", "--join", alpha.JoinFile, "--root-directory", alpha.Directory, after)
}

func TestAReplicaThatLacksASettingIsRefused(t *testing.T) {
	t.Parallel()
	shared, policy := []string{"--etcd-servers", kit.Etcd(t), kit.KeyFile(t)}, auditPolicy(t, "rules: [{level: Metadata}]")
	kit.StartProcess(t, shared...)
	kit.StartProcess(t, append(shared, policy)...)
	refuses(t, "audit-policy-file is off here", append([]string{
		"start", "--secure-port", "0", "--root-directory", t.TempDir(),
	}, shared...)...)
	kit.StartProcess(t, append(shared, "--allow-different-settings=audit-policy-file")...)
	kit.StartProcess(t, shared...)
}

func TestShardsFollowTheRootsAdminRoles(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t, "--token-auth-file", kit.WriteFile(t, "tokens.csv", users))
	original := root.Master.In("system:admin")
	entering := grant(original, "alice", "{nonResourceURLs: [/], verbs: [access]}")
	reading := grant(original, "alice", `{apiGroups: [""], resources: [configmaps], verbs: [list]}`)
	alpha := root.AddShard("alpha")
	root.Admin.Post(kit.Workspaces, kit.Workspace("far", kit.On("alpha"))).Has(phase, "Ready")
	alice := bearing(root.Admin.In("root:far"), "alice")
	alice.Get(kit.ConfigMaps).OK()

	local := alpha.Master.In("system:admin")
	local.Delete(entering).Want(http.StatusForbidden, "follows the root shard's")
	grant(local, "alice", `{apiGroups: [""], resources: [namespaces], verbs: [list]}`)
	original.Delete(reading).OK()
	alice.AwaitCode(kit.ConfigMaps, http.StatusForbidden)

	original.Post(kit.Namespaces, "{metadata: {name: shared}}").OK()
	const bindings = rbac + "namespaces/shared/rolebindings"
	original.Post(bindings, "{metadata: {name: a}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: alice}]}").OK()
	alice.AwaitCode(kit.Namespaces+"/shared/configmaps", http.StatusOK)

	// What changes while the shard is down holds from its first request.
	alpha.Kill()
	original.Delete(bindings + "/a").OK()
	alpha.Restart()
	alice.Through(alpha).Get(kit.Namespaces + "/shared/configmaps").Want(http.StatusForbidden)
	alice.Through(alpha).Get(kit.Namespaces).OK()
	alpha.Check()
}

func TestTwoRootsDoNotShareAnEtcdPrefix(t *testing.T) {
	t.Parallel()
	shared := []string{"start", "--etcd-servers", kit.Etcd(t), kit.KeyFile(t), "--secure-port", "0"}
	with := func(file string, flags ...string) []string {
		return slices.Concat(shared, []string{"--root-directory", t.TempDir(), "--join", file}, flags)
	}
	ours, theirs := rootJoinFile(t), rootJoinFile(t)
	first := kit.NewProcess(t, with(ours)...)
	first.Restart()
	kit.Must(t, first.Stop(syscall.SIGTERM))
	refuses(t, "root shard of another installation", with(theirs)...)
	refuses(t, "root shard of another installation", with("")...)
	first.Restart()
	kit.Must(t, first.Stop(syscall.SIGTERM))
	kit.NewProcess(t, with(theirs, "--replace-members-ca")...).Restart()
	refuses(t, "root shard of another installation", with(ours)...)
}

// rootJoinFile returns that of a new installation, as the operator makes it.
func rootJoinFile(t *testing.T) string {
	members, errMembers := pki.NewAuthority("members")
	serving, errServing := pki.NewAuthority("serving")
	kit.Must(t, errors.Join(errMembers, errServing))
	const url = "https://127.0.0.1:1"
	file, err := joinfile.Authorities{Members: members, Serving: serving}.Invite(
		joinfile.Invitation{ID: joinfile.Root, URL: url, RootURL: url})
	kit.Must(t, err)
	text, err := file.Marshal()
	kit.Must(t, err)
	return kit.WriteFile(t, "root.join", string(text))
}
