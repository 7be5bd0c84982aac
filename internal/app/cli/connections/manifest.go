package connections

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/app/agent/rights"
)

//go:embed zz_generated.crd.yaml
var publishedResourceCRD string

// installation is an agent in a service cluster. The chart's agent.yaml describes the same one.
type installation struct {
	Settings
	kubeconfig []byte
	server     *clientcmdapi.Cluster
}

// manifest returns YAML in which each object comes after those that it needs.
func (i installation) manifest() ([]byte, error) {
	namespace := &corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: i.Namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}},
	}
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: i.Agent + "-kubeconfig", Namespace: i.Namespace},
		Data:       map[string][]byte{"kubeconfig": i.kubeconfig},
	}
	var own []string
	for _, object := range []runtime.Object{namespace, secret, i.deployment(secret.Name)} {
		text, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		own = append(own, string(text))
	}
	documents := slices.Insert(own, 1, rights.Manifest(i.Agent, i.Namespace))
	if i.Target == "" {
		_, crd, _ := strings.Cut(publishedResourceCRD, "\n") // the first line says that it is generated
		documents = slices.Insert(documents, 0, crd)
	}
	return []byte(strings.Join(documents, "---\n")), nil
}

func (i installation) deployment(secret string) *appsv1.Deployment {
	labels := map[string]string{"app.kubernetes.io/name": "coppice-agent", "app.kubernetes.io/instance": i.Agent}
	// A running agent takes up a new token, but not a new address or authority.
	server := sha256.Sum256(fmt.Append(nil, i.server.Server, i.server.TLSServerName, i.server.CertificateAuthorityData))
	return &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Name: rights.Account(i.Agent), Namespace: i.Namespace, Labels: labels},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{
					Labels: labels, Annotations: map[string]string{"coppice.dev/server": fmt.Sprintf("%x", server[:8])},
				},
				Spec: corev1.PodSpec{
					ServiceAccountName: rights.Account(i.Agent),
					SecurityContext: &corev1.PodSecurityContext{
						RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
					},
					Containers: []corev1.Container{i.container()},
					Volumes: []corev1.Volume{
						{Name: "kubeconfig", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}},
					},
				},
			},
		},
	}
}

func (i installation) container() corev1.Container {
	probe := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(8081)}}
	}
	serves := "--apiexportendpointslice-ref=" + i.Export
	if i.Target != "" {
		serves = "--sync-target=" + i.Target
	}
	return corev1.Container{
		Name: "agent", Image: i.Image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"coppice"},
		Args: []string{
			"agent", serves, "--kcp-kubeconfig=/etc/coppice/kubeconfig", "--namespace=" + i.Namespace, "--agent-name=" + i.Agent,
			"--enable-leader-election", "--health-address=:8081", "--metrics-address=:8080",
		},
		Ports:          []corev1.ContainerPort{{Name: "metrics", ContainerPort: 8080}, {Name: "health", ContainerPort: 8081}},
		LivenessProbe:  &corev1.Probe{ProbeHandler: probe("/healthz"), InitialDelaySeconds: 15},
		ReadinessProbe: &corev1.Probe{ProbeHandler: probe("/readyz")},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("128Mi"),
			},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "kubeconfig", MountPath: "/etc/coppice", ReadOnly: true}},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}
