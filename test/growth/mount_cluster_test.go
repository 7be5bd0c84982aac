package growth

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// startKubelet serves a pod's log, which goes on until its client leaves, and a command that repeats its input.
func startKubelet(t *testing.T) (port int) {
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/", func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintln(w, "first line") // its client would notice
		w.(http.Flusher).Flush()
		if req.URL.Query().Has("follow") {
			<-req.Context().Done()
		}
	})
	mux.HandleFunc("/exec/", func(w http.ResponseWriter, req *http.Request) {
		if err := repeatInput(w, req); err != nil {
			t.Error(err)
		}
	})
	server := httptest.NewTLSServer(mux)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.Listener.Addr().(*net.TCPAddr).Port
}

func repeatInput(w http.ResponseWriter, req *http.Request) error {
	if _, err := httpstream.Handshake(req, w, []string{"v4.channel.k8s.io"}); err != nil {
		return err
	}
	const count = 4
	opened := make(chan httpstream.Stream, count)
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, req, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() { <-replied; opened <- stream }()
		return nil
	})
	streams := map[string]httpstream.Stream{}
	for range count {
		stream := <-opened
		streams[stream.Headers().Get(corev1.StreamType)] = stream
	}
	_, errCopy := io.Copy(streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStdin])
	_, errStatus := io.WriteString(streams[corev1.StreamTypeError], `{"status": "Success"}`)
	for _, stream := range streams {
		_ = stream.Close() // the client may have closed it first
	}
	<-connection.CloseChan()
	return errors.Join(errCopy, errStatus)
}

func kubeconfigOf(t *testing.T, server, cluster, user string) string {
	return kit.WriteFile(t, "kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: a,
		contexts: [{name: a, context: {cluster: a, user: a}}],
		clusters: [{name: a, cluster: {server: %q, %s}}], users: [{name: a, user: {%s}}]}`,
		server, cluster, user))
}

func testMountOfARealCluster(t *testing.T, in installation, parent space, _ echo) {
	config := kit.StartKubeAPIServer(t)
	cluster := kit.NewClient(t, config)
	cluster.AwaitCode(kit.Namespaces+"/default", http.StatusOK)
	cluster.Post("/api/v1/nodes", fmt.Sprintf("{metadata: {name: n1}, status: {addresses: [{type: InternalIP, address: 127.0.0.1}], "+
		"daemonEndpoints: {kubeletEndpoint: {Port: %d}}}}", startKubelet(t))).OK()
	cluster.Post("/api/v1/namespaces/default/serviceaccounts", "{metadata: {name: default}}").OK()
	const pods = "/api/v1/namespaces/default/pods"
	cluster.Post(pods, "{metadata: {name: web}, spec: {nodeName: n1, containers: [{name: c, image: registry.example/web}]}}").OK()

	own := kubeconfigOf(t, parent.Config.Host, "certificate-authority-data: "+base64.StdEncoding.EncodeToString(parent.Config.CAData),
		"token: "+parent.Config.BearerToken)
	coppice, kubectl := kit.NewCoppiceCommand(t, own), kit.NewCommand(t, "kubectl", own)
	authority, token := "certificate-authority: "+kit.WriteFile(t, "ca.crt", string(config.CAData)), "token: "+config.BearerToken
	ran := filepath.Join(t.TempDir(), "ran")
	for cause, file := range map[string]string{
		"from a plugin":                  kubeconfigOf(t, config.Host, authority, "exec: {command: touch, args: ['"+ran+"']}"),
		"always checks":                  kubeconfigOf(t, config.Host, "insecure-skip-tls-verify: true", token),
		"acts as another":                kubeconfigOf(t, config.Host, authority, token+", as: viewer"),
		"no such file":                   kubeconfigOf(t, config.Host, authority, "tokenFile: missing"),
		"refuses the mount's credential": kubeconfigOf(t, config.Host, authority, "token: wrong"),
	} {
		output, _ := coppice.Try("", "mount", "edge", "--target-kubeconfig", file)
		kit.Contains(t, output, "coppice: ", cause)
		parent.Get(kit.Workspaces).Has(kit.Names, "")
	}
	if _, err := os.Stat(ran); err == nil {
		t.Error("the plugin has run")
	}

	file := kubeconfigOf(t, config.Host, authority, token)
	kit.Contains(t, coppice.Run("", "mount", "edge", "--target-kubeconfig", file), "Mounted "+config.Host)
	kit.Contains(t, coppice.Run("", "ws", "tree"), "edge")
	kit.Contains(t, coppice.Run("", "ws", "edge"), parent.path+":edge")
	kit.Contains(t, kubectl.Run("", "get", "nodes"), "n1")
	mounted := parent.In(parent.path + ":edge")
	watch := mounted.Watch(kit.ConfigMaps + "?watch=1")
	kubectl.Run(named("through"), "apply", "-f", "-")
	watch.Want("ADDED", "through")
	cluster.Get(kit.ConfigMaps + "/through").OK()
	kit.Contains(t, kubectl.Run("", "logs", "web"), "first line")
	for _, entrance := range []*kit.Process{in.proxy, in.root, in.alpha} {
		for _, websockets := range []string{"true", "false"} {
			kubectl := kit.NewCommand(t, "kubectl", own)
			kubectl.Env = append(kubectl.Env, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+websockets)
			output := kubectl.Run("there and back", "--server", mounted.Through(entrance).Config.Host, "exec", "-i", "web", "-v=6", "--",
				"cat")
			if kit.Contains(t, output, "there and back"); strings.Contains(output, "fallback") {
				t.Errorf("kubectl could not use a WebSocket: %s", output)
			}
		}
	}

	// A stream comes as it is written, and ends with the right to the mount.
	right := grant(parent.Client, "alice", mayUse("edge", "get"))
	alice := bearing(mounted, "alice")
	logs, err := kubernetes.NewForConfigOrDie(alice.Config).CoreV1().Pods("default").GetLogs("web",
		&corev1.PodLogOptions{Follow: true}).Stream(t.Context())
	kit.Must(t, err)
	lines, watching := bufio.NewScanner(logs), alice.Watch(pods+"?watch=1")
	if !lines.Scan() || lines.Text() != "first line" {
		t.Fatalf("the log starts with %q", lines.Text())
	}
	watching.Want("ADDED", "web")
	parent.Delete(right).OK()
	if watching.Drain(); lines.Scan() || lines.Err() != nil {
		t.Errorf("the log ended with %q, %v", lines.Text(), lines.Err())
	}
	kit.Must(t, logs.Close())

	// With impersonation the cluster's own roles decide, and what was opened before ends.
	grant(parent.Client, "alice", mayUse("edge", "'*'"))
	failed, _ := coppice.Try("", "mount", "edge", "-w", "..", "--replace", "--target-kubeconfig",
		kubeconfigOf(t, config.Host, authority, "token: wrong"))
	kit.Contains(t, failed, "refuses the mount's credential")
	watch = alice.Watch(kit.ConfigMaps + "?watch=1") // with the former credential
	again := []string{"mount", "edge", "-w", "..", "--target-kubeconfig", file, "--impersonation-prefix", "coppice:"}
	output, _ := coppice.Try("", again...)
	kit.Contains(t, output, "--replace")
	coppice.Run("", append(again, "--replace")...)
	watch.Drain()
	alice.Get(pods).Want(http.StatusForbidden, `"coppice:alice"`)
	grant(cluster, "coppice:alice", "{apiGroups: [''], resources: [pods], verbs: [list]}")
	alice.Await(pods, kit.Names, "web")

	parent.Delete(kit.Workspaces + "/edge").OK()
	parent.Await(clusterMounts, kit.Names, "")
	parent.Await("/api/v1/namespaces/coppice-mounts/secrets", kit.Names, "")
	in.alpha.Check()
}
