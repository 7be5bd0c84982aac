package growth

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

const force = "?gracePeriodSeconds=0"

func TestShardsShowOutageAndCordon(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t)
	alpha := root.AddShard("alpha")
	table := root.Admin.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
	table.Get(kit.Shards).Has(".columnDefinitions[4:7].name", "Ready Schedulable Reason")
	shows := func(name, cells string) {
		t.Helper()
		table.Await(kit.Shards+"/"+name, ".rows[0].cells[4:6]", cells[:strings.LastIndexByte(cells, ' ')])
		if reason := cells[strings.LastIndexByte(cells, ' ')+1:]; reason != "" {
			table.Get(kit.Shards+"/"+name).Has(".rows[0].cells[6]", reason)
		}
	}
	shows("root", "True True ")
	root.Admin.Patch(kit.Shards+"/alpha", `{metadata: {annotations: {experimental.core.kcp.io/unschedulable: ""}}}`).OK()
	shows("alpha", "True False Cordoned")
	alpha.Kill()
	root.Admin.Post(kit.Shards,
		"{apiVersion: core.kcp.io/v1alpha1, kind: Shard, metadata: {name: paper}, spec: {baseURL: 'https://paper.invalid'}}").OK()
	shows("alpha", "False False Unreachable")
	shows("paper", "False True NotJoined")
	alpha.Restart()
	shows("alpha", "True False Cordoned")
}

func TestAShardWithWorkspacesIsDeletedOnlyByForce(t *testing.T) {
	t.Parallel()
	in := install(t)
	in.top().child("a", "alpha").child("b", "alpha")
	in.Delete(kit.Shards+"/alpha").Want(http.StatusForbidden, "it holds 2 workspaces", "--force")
	in.Delete(kit.Shards+"?labelSelector=name=alpha").Want(http.StatusForbidden, "it holds")
	in.alpha.Kill()
	in.Delete(kit.Shards+"/alpha").Want(http.StatusForbidden, "does not answer, and holds at least 1 workspace")

	kit.Must(t, in.root.AddShard("beta").Stop(syscall.SIGTERM))
	wantOutage(t, in.Delete(kit.Shards+"/beta"), "alpha")
	kit.NewCommand(t, "kubectl", in.root.Kubeconfig).Run("", "delete", "shard", "alpha", "--force")
	in.Delete(kit.Shards + "/beta").OK()
	in.Get(kit.Shards).Has(kit.Names, "root")
}

// probe checks no certificate, as a kubelet does not.
func probe(t *testing.T, server *kit.Process) *kit.Client {
	return kit.NewClient(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
}

func TestAJoinFilesEndIsNamedOnBothSides(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t)
	alpha, proxy := root.AddShard("alpha"), root.AddProxy("front")
	renew := func(lifetime string) {
		kit.Must(t, os.Rename(root.Invite("shard", "alpha", "--url", alpha.URL, "--expires", lifetime, "--renew=false"), alpha.JoinFile))
		kit.Must(t, os.Rename(root.Invite("proxy", "front", "--url", proxy.URL, "--expires", lifetime, "--renew=false"), proxy.JoinFile))
	}
	renew("8s")
	root.Admin.Await(kit.Shards+"/alpha", kit.Condition("CertificatesFresh", "reason"), "CertificateExpiring")
	root.Admin.Await(kit.Shards+"/alpha", kit.Condition("Ready", "reason"), "CertificateExpired")
	for _, server := range []*kit.Process{alpha, proxy} {
		probe(t, server).AwaitCode("/readyz", http.StatusServiceUnavailable)
		probe(t, server).Get("/readyz").Want(http.StatusServiceUnavailable, "member certificate expired at", "coppice invite")
		probe(t, server).Get("/livez").OK()
	}
	blamed := probe(t, alpha)
	blamed.Config.BearerToken = root.Admin.Config.BearerToken
	wantOutage(t, kit.NewClient(t, blamed.Config).In("root").Get(kit.Workspaces), "alpha")

	// A new connection fails in its handshake.
	restart(t, root)
	root.Admin.Post(kit.Workspaces, kit.Workspace("far", kit.On("alpha"))).Has(phase, "Scheduling")
	wantOutage(t, root.Admin.In(root.Admin.Get(kit.Workspaces+"/far").Field(".spec.cluster")).Get(kit.ConfigMaps), "alpha")
	renew("1000h")
	root.Admin.Await(kit.Shards+"/alpha", ".status.conditions[*].status", "True True")
	root.Admin.Await(kit.Workspaces+"/far", phase, "Ready")
	probe(t, proxy).AwaitCode("/readyz", http.StatusOK)
	root.Kill()
	alpha.Kill()
	kit.Contains(t, root.Log(), "the join file of the shard alpha expired at")
	kit.Contains(t, alpha.Log(), "the member certificate expires at", "the member certificate expired at")
}

func TestAnExpiredServingCertificateIsNotReady(t *testing.T) {
	t.Parallel()
	authority, err := pki.NewAuthority("company")
	kit.Must(t, err)
	expired, err := authority.Issue(pki.Request{Hosts: []string{"127.0.0.1"}, Lifetime: -time.Minute})
	kit.Must(t, err)
	renewed, err := authority.IssueServer("127.0.0.1")
	kit.Must(t, err)
	file := kit.WriteFile(t, "tls.pem", string(expired.Cert)+string(expired.Key))
	server := kit.StartProcess(t, "--tls-cert-file", file, "--tls-private-key-file", file,
		"--root-ca-file", kit.WriteFile(t, "ca", string(authority.Cert)))
	probe(t, server).Get("/readyz").Want(http.StatusServiceUnavailable, "serving certificate expired at", "--tls-cert-file")
	kit.Must(t, os.WriteFile(file, append(renewed.Cert, renewed.Key...), 0o600))
	probe(t, server).AwaitCode("/readyz", http.StatusOK)
	end := server.Master.Get("/metrics").Figure(`coppice_certificate_expiration_timestamp_seconds{certificate="serving"}`)
	if left := time.Until(time.Unix(int64(end), 0)); left < pki.DefaultLifetime-time.Hour || left > pki.DefaultLifetime {
		t.Errorf("the metric leaves the certificate %s", left)
	}
}

func TestAServerGoesOnServingDuringItsShutdownDelay(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t, "--shutdown-delay-duration=1h")
	for _, server := range []*kit.Process{root.AddProxy("front", "--shutdown-delay-duration=1h"), root} {
		server.Signal(syscall.SIGTERM)
		probe(t, server).AwaitCode("/readyz", http.StatusServiceUnavailable)
		probe(t, server).Get("/livez").OK()
		root.Admin.Through(server).Post(kit.ConfigMaps, kit.ConfigMap("generateName: late-")).OK()
	}
}
