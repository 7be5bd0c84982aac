package testkit

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// The images and the label by which a test tells the simulated node what to do with a pod.
const (
	MissingImage  = "registry.example/missing"
	CrashingImage = "registry.example/crashing"
	// WaitLabel keeps a pod from starting in the cluster that it names.
	WaitLabel = "wait-in"
)

// StartCluster runs a real kube-apiserver with its controllers and its scheduler, and one simulated node. It has a few volumes.
func StartCluster(t testing.TB, name string) *rest.Config {
	t.Helper()
	config := StartKubeAPIServer(t)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:  map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}}, CurrentContext: name,
	}, kubeconfig))
	StartControllers(t, kubeconfig, "deployment,replicaset,statefulset,job,cronjob,garbagecollector,namespace,"+
		"serviceaccount,resourcequota,persistentvolume-binder,pvc-protection")
	scheduler := exec.CommandContext(t.Context(), Program(t, "kube-scheduler"),
		"--kubeconfig", kubeconfig, "--secure-port", "0", "--leader-elect=false", "--kube-api-qps", "200", "--kube-api-burst", "200")
	Must(t, scheduler.Start())
	t.Cleanup(func() { _ = scheduler.Wait() }) // the test's context has killed it

	cluster := NewClient(t, config)
	cluster.Post("/api/v1/nodes", `{metadata: {name: node}, status: {conditions: [{type: Ready, status: "True"}],
  allocatable: {cpu: "100", memory: 1Ti, pods: "10000"}}}`).OK()
	cluster.Patch("/api/v1/nodes/node", "{spec: {taints: null}}").OK()
	for i := range 8 {
		cluster.Post("/api/v1/persistentvolumes", fmt.Sprintf(
			"{metadata: {name: volume%d}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /volume}}}",
			i)).OK()
	}
	simulateNode(t, config, name)
	return config
}

// simulateNode reports on pods as a kubelet would, and runs nothing.
func simulateNode(t testing.TB, config *rest.Config, cluster string) {
	client, err := corev1client.NewForConfig(config)
	Must(t, err)
	look := func(object any) {
		// A write fails only if the pod has changed, which is a further event, or the test is over.
		pod := object.(*corev1.Pod).DeepCopy()
		if pods := client.Pods(pod.Namespace); pod.DeletionTimestamp != nil {
			_ = pods.Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0))
		} else if pod.Status.ContainerStatuses == nil && pod.Labels[WaitLabel] != cluster {
			start(pod)
			_, _ = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "pods", "", fields.OneTermEqualSelector("spec.nodeName", "node")),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: look, UpdateFunc: func(_, object any) { look(object) }},
	})
	go informer.RunWithContext(t.Context())
}

func start(pod *corev1.Pod) {
	status, container := &pod.Status, corev1.ContainerStatus{Name: pod.Spec.Containers[0].Name, Image: pod.Spec.Containers[0].Image}
	switch {
	case container.Image == MissingImage:
		container.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: container.Image + " is not found"}
	case container.Image == CrashingImage:
		status.Phase, container.State.Waiting = corev1.PodRunning, &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		container.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137}
	case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
		status.Phase, container.State.Terminated = corev1.PodSucceeded, &corev1.ContainerStateTerminated{Reason: "Completed"}
	default:
		status.Phase, container.Ready, container.State.Running = corev1.PodRunning, true, &corev1.ContainerStateRunning{}
		status.Conditions = append(status.Conditions,
			corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
	}
	status.ContainerStatuses = []corev1.ContainerStatus{container}
}
