package operator

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// chatter is a line of a log that is no warning and no error.
var chatter = regexp.MustCompile(`(?m)^I\d{4} .*\n`)

// unmapped is an argument that would have a process listen beyond loopback, or use the machine's own files.
var unmapped = regexp.MustCompile(`0\.0\.0\.0|=:|=/etc/|=/var/`)

// runLabel is "true" on the namespaces whose pods are run.
const runLabel = "run-pods"

// kubelet runs each pod as a process, with the pod's arguments and its volumes
// as folders. It changes only paths and where the process listens, which is always a free loopback port.
type kubelet struct {
	t         *testing.T
	config    *rest.Config
	client    kubernetes.Interface
	directory string

	// running is held to start or stop pods. Changing the map takes mu too.
	running, mu sync.Mutex
	pods        map[types.UID]*process
}

type process struct {
	pod     *corev1.Pod
	command *exec.Cmd
	exited  chan struct{}
	// addresses stand in for the container's ports.
	addresses map[int32]string
	ready     atomic.Bool
}

func startKubelet(t *testing.T, config *rest.Config) *kubelet {
	k := &kubelet{
		t: t, config: config, client: kubernetes.NewForConfigOrDie(config), directory: t.TempDir(), pods: map[types.UID]*process{},
	}
	var loop sync.WaitGroup
	loop.Go(func() {
		var last error
		wait.UntilWithContext(t.Context(), func(ctx context.Context) {
			if err := k.sync(ctx); err != nil && ctx.Err() == nil && fmt.Sprint(err) != fmt.Sprint(last) {
				last = err
				t.Log("the kubelet will try again:", err)
			}
		}, 200*time.Millisecond)
	})
	t.Cleanup(func() {
		loop.Wait()
		for _, p := range k.pods {
			<-p.exited // the test's context has killed it
		}
		if t.Failed() {
			t.Logf("the pods' logs:\n%.30000s", chatter.ReplaceAllString(k.logs(), ""))
		}
	})
	return k
}

func (k *kubelet) sync(ctx context.Context) error {
	k.running.Lock()
	defer k.running.Unlock()
	namespaces, err := k.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: runLabel + "=true"})
	if err != nil {
		return err
	}
	list, err := k.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(namespaces.Items, func(n corev1.Namespace) bool { return n.Name == pod.Namespace })
	})
	// First those that are gone, since a successor may want the volume.
	for uid, p := range k.pods {
		if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.UID == uid }) {
			k.mu.Lock()
			delete(k.pods, uid)
			k.mu.Unlock()
			_ = p.command.Process.Signal(syscall.SIGTERM) // it may have exited
			<-p.exited
		}
	}
	for i := range pods {
		err = errors.Join(err, k.syncPod(ctx, &pods[i]))
	}
	return err
}

func (k *kubelet) syncPod(ctx context.Context, pod *corev1.Pod) error {
	p := k.pods[pod.UID]
	if p == nil || p.hasExited() {
		var err error
		if p, err = k.start(ctx, pod); err != nil {
			return fmt.Errorf("%s: %w", pod.Name, err)
		}
		k.mu.Lock()
		k.pods[pod.UID] = p
		k.mu.Unlock()
	}
	status := corev1.ConditionFalse
	if p.ready.Load() || p.probe(ctx) {
		p.ready.Store(true)
		status = corev1.ConditionTrue
	}
	if len(pod.Status.Conditions) == 1 && pod.Status.Conditions[0].Status == status {
		return nil
	}
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{
		{Type: corev1.PodReady, Status: status, LastTransitionTime: metav1.Now()},
	}
	_, err := k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (k *kubelet) start(ctx context.Context, pod *corev1.Pod) (*process, error) {
	container := pod.Spec.Containers[0]
	if !slices.Equal(container.Command, []string{"coppice"}) {
		return nil, fmt.Errorf("the image has no %q", container.Command)
	}
	p := &process{pod: pod, exited: make(chan struct{}), addresses: map[int32]string{}}
	replacements := []string{"$$", "$", "--bind-address=0.0.0.0", "--bind-address=127.0.0.1"}
	// The stand-in for a Service drops a pod at once.
	replacements = append(replacements, "--shutdown-delay-duration=5s", "--shutdown-delay-duration=0s")
	for _, port := range container.Ports {
		free := kit.FreePort(k.t)
		p.addresses[port.ContainerPort] = fmt.Sprint("127.0.0.1:", free)
		replacements = append(replacements,
			fmt.Sprint("--secure-port=", port.ContainerPort), fmt.Sprint("--secure-port=", free),
			fmt.Sprint("-address=:", port.ContainerPort), "-address="+p.addresses[port.ContainerPort])
	}
	environment := []string{"KUBECONFIG=" + os.DevNull}
	for _, mount := range container.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if volume.Projected != nil { // the service account's
			kubeconfig, err := k.accountKubeconfig(ctx, pod)
			if err != nil {
				return nil, err
			}
			environment = []string{"KUBECONFIG=" + kubeconfig}
			continue
		}
		folder, err := k.mount(ctx, pod, volume)
		if err != nil {
			return nil, err
		}
		replacements = append(replacements, "="+mount.MountPath+"/", "="+folder+"/")
	}
	var args []string
	for _, arg := range container.Args {
		arg = strings.NewReplacer(replacements...).Replace(arg)
		if unmapped.MatchString(arg) && !strings.Contains(arg, "="+k.directory) {
			return nil, fmt.Errorf("%s reaches outside the pod's ports and volumes", arg)
		}
		args = append(args, arg)
	}
	log, err := os.OpenFile(filepath.Join(k.directory, pod.Namespace+"."+pod.Name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	p.command = kit.Coppice(k.t, args...)
	p.command.Env, p.command.Dir, p.command.Stdout, p.command.Stderr = append(p.command.Env, environment...), k.directory, log, log
	if err := errors.Join(p.command.Start(), log.Close()); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.exited)
		_ = p.command.Wait() // however it ends, it is started again, and its log says why
	}()
	return p, nil
}

func (k *kubelet) accountKubeconfig(ctx context.Context, pod *corev1.Pod) (string, error) {
	token, err := k.client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	config := rest.AnonymousClientConfig(k.config)
	config.BearerToken = token.Status.Token
	return coppicetest.Kubeconfig(k.t, config), nil
}

// mount returns a volume's folder. That of a claim lasts as long as the claim.
func (k *kubelet) mount(ctx context.Context, pod *corev1.Pod, volume corev1.Volume) (string, error) {
	folder := filepath.Join(k.directory, string(pod.UID), volume.Name)
	data, items := map[string][]byte{}, []corev1.KeyToPath(nil)
	switch core := k.client.CoreV1(); {
	case volume.Secret != nil:
		secret, err := core.Secrets(pod.Namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		data, items = secret.Data, volume.Secret.Items
	case volume.ConfigMap != nil:
		configMap, err := core.ConfigMaps(pod.Namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		for key, text := range configMap.Data {
			data[key] = []byte(text)
		}
		items = volume.ConfigMap.Items
	case volume.PersistentVolumeClaim != nil:
		claim, err := core.PersistentVolumeClaims(pod.Namespace).Get(ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		folder = filepath.Join(k.directory, string(claim.UID))
	}
	if items == nil {
		for key := range data {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	err := os.MkdirAll(folder, 0o700)
	for _, item := range items {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, item.Path), data[item.Key], 0o600))
	}
	return folder, err
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// A kubelet's probe checks no certificate either.
var prober = &http.Client{
	Timeout: time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
}

// probe reports whether all of the container's probes pass.
func (p *process) probe(ctx context.Context) bool {
	container := p.pod.Spec.Containers[0]
	return !slices.ContainsFunc([]*corev1.Probe{
		container.StartupProbe, container.LivenessProbe, container.ReadinessProbe,
	}, func(probe *corev1.Probe) bool {
		if probe == nil {
			return false
		}
		get := probe.HTTPGet
		request, err := http.NewRequestWithContext(ctx, http.MethodGet,
			strings.ToLower(string(get.Scheme))+"://"+p.addresses[get.Port.IntVal]+get.Path, nil)
		if err != nil {
			return true
		}
		response, err := prober.Do(request)
		return err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK
	})
}

func (k *kubelet) ready(namespace string, chosen func(*corev1.Pod) bool) (found []*process) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.pods {
		if p.pod.Namespace == namespace && p.ready.Load() && !p.hasExited() && chosen(p.pod) {
			found = append(found, p)
		}
	}
	return found
}

func named(prefix string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return strings.HasPrefix(pod.Name, prefix) }
}

// addresses returns where the ready pods whose names have the prefix listen in place of a port.
func (k *kubelet) addresses(namespace, prefix string, port int32) (addresses []string) {
	for _, p := range k.ready(namespace, named(prefix)) {
		addresses = append(addresses, p.addresses[port])
	}
	return addresses
}

// kill is kill -9 for the pods whose names have the prefix. They start again once whileDown has returned.
func (k *kubelet) kill(t *testing.T, namespace, prefix string, whileDown func()) {
	t.Helper()
	victims := k.ready(namespace, named(prefix))
	if len(victims) == 0 {
		t.Fatalf("no pod %s* runs", prefix)
	}
	k.running.Lock()
	defer k.running.Unlock()
	for _, p := range victims {
		kit.Must(t, p.command.Process.Kill())
		<-p.exited
	}
	whileDown()
}

// expose returns a loopback port that stands in for a Service, which need not exist yet.
func (k *kubelet) expose(t *testing.T, namespace, name string) int {
	listener, err := (&net.ListenConfig{}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	kit.Must(t, err)
	t.Cleanup(func() { kit.Must(t, listener.Close()) })
	relay := func(client net.Conn) {
		defer func() { _ = client.Close() }()
		service, err := k.client.CoreV1().Services(namespace).Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return
		}
		behind := k.ready(namespace, func(pod *corev1.Pod) bool {
			return labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels))
		})
		if len(behind) == 0 {
			return
		}
		server, err := (&net.Dialer{}).DialContext(t.Context(), "tcp",
			behind[rand.IntN(len(behind))].addresses[service.Spec.Ports[0].TargetPort.IntVal])
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client) // either side may hang up
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

// logs returns all that any pod has printed.
func (k *kubelet) logs() string {
	var all strings.Builder
	paths, _ := filepath.Glob(filepath.Join(k.directory, "*.log")) // the pattern is sound
	for _, path := range paths {
		text, err := os.ReadFile(path)
		fmt.Fprintf(&all, "--- %s (%v)\n%s", filepath.Base(path), err, text)
	}
	return all.String()
}
