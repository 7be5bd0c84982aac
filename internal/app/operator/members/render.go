package members

import (
	"cmp"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

const (
	livenessPath  = "/livez"
	readinessPath = "/readyz"
	portName      = "https"
	dataVolume    = "data"
	// user is the image's.
	user = 65532
	// mountedAnnotation has the mountedDigest.
	mountedAnnotation = "operator.kcp.io/mounted-digest"
)

func (m *server) labels() map[string]string {
	return map[string]string{
		"app.kubernetes.io/name": "kcp", host.ManagedByLabel: host.ManagedBy,
		"app.kubernetes.io/instance": m.obj.GetName(), "app.kubernetes.io/component": m.component,
	}
}

func (m *server) podLabels() map[string]string {
	return host.Merge(ptr.Deref(m.DeploymentTemplate, v1alpha1.DeploymentTemplate{}).Spec.Template.Metadata.Labels, m.labels())
}

func renderService(m *server, port int32) *corev1.Service {
	template := ptr.Deref(m.ServiceTemplate, v1alpha1.ServiceTemplate{})
	return &corev1.Service{
		ObjectMeta: host.Meta(m.name, template.Metadata, m.labels()),
		Spec: corev1.ServiceSpec{
			Type: cmp.Or(template.Spec.Type, corev1.ServiceTypeClusterIP), ClusterIP: template.Spec.ClusterIP, Selector: m.labels(),
			Ports: []corev1.ServicePort{
				{
					Name: portName, Protocol: corev1.ProtocolTCP, Port: port,
					TargetPort: intstr.FromInt32(v1alpha1.Port), AppProtocol: new("https"),
				},
			},
		},
	}
}

// renderWorkload keeps what the existing one, which may be nil, must or should keep.
func renderWorkload(m *server, pod corev1.PodTemplateSpec, existing client.Object) client.Object {
	metadata := host.Meta(m.name, ptr.Deref(m.DeploymentTemplate, v1alpha1.DeploymentTemplate{}).Metadata, m.labels())
	selector := &metav1.LabelSelector{MatchLabels: m.labels()}
	if !m.hasVolume() {
		replicas := new(int32(2))
		if old, ok := existing.(*appsv1.Deployment); ok && m.Replicas == nil {
			// With the version, the apply fails rather than undo a scaling that has come in between.
			replicas, metadata.ResourceVersion = old.Spec.Replicas, old.ResourceVersion
		}
		return &appsv1.Deployment{
			ObjectMeta: metadata, Spec: appsv1.DeploymentSpec{
				Replicas: cmp.Or(m.Replicas, replicas), Selector: selector, Template: pod, Strategy: strategyOf(m, existing),
			},
		}
	}
	claims := []corev1.PersistentVolumeClaim{renderClaim(m)}
	if old, ok := existing.(*appsv1.StatefulSet); ok {
		claims = old.Spec.VolumeClaimTemplates
	}
	const retain = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	return &appsv1.StatefulSet{ObjectMeta: metadata, Spec: appsv1.StatefulSetSpec{
		Replicas: new(min(ptr.Deref(m.Replicas, 1), 1)), Selector: selector, Template: pod,
		ServiceName: m.name, VolumeClaimTemplates: claims,
		PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: retain,
			WhenScaled: retain},
		// In order, a pod that never became ready would not be replaced by a corrected one.
		PodManagementPolicy: appsv1.ParallelPodManagement,
	}}
}

func renderClaim(m *server) corev1.PersistentVolumeClaim {
	storage := ptr.Deref(m.shard.Storage, v1alpha1.Storage{})
	return corev1.PersistentVolumeClaim{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, ObjectMeta: metav1.ObjectMeta{Name: dataVolume},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: storage.StorageClassName,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: ptr.Deref(storage.Size, resource.MustParse("10Gi"))},
			},
		},
	}
}

// renderPod meets the Pod Security Standard "restricted".
func renderPod(m *server, c *command, defaultImage Image, digest string) corev1.PodTemplateSpec {
	template := ptr.Deref(m.DeploymentTemplate, v1alpha1.DeploymentTemplate{}).Spec.Template
	image := ptr.Deref(m.Image, v1alpha1.Image{})
	volumes, mounts := renderVolumes(m, c.files)
	pod := corev1.PodTemplateSpec{
		ObjectMeta: host.Meta("", template.Metadata, m.labels()),
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{{
				Name: "coppice", Image: imageName(defaultImage.Name, image), ImagePullPolicy: defaultImage.PullPolicy,
				Command: []string{"coppice"}, Args: c.args, VolumeMounts: mounts,
				Ports: []corev1.ContainerPort{{Name: portName, Protocol: corev1.ProtocolTCP, ContainerPort: v1alpha1.Port}},
				Resources: ptr.Deref(m.Resources, corev1.ResourceRequirements{
					Requests: corev1.ResourceList{
						corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("256Mi"),
					},
				}),
				StartupProbe: probe(livenessPath, 2, 300), LivenessProbe: probe(livenessPath, 10, 6),
				ReadinessProbe:  probe(readinessPath, 5, 3),
				SecurityContext: unprivileged(),
			}},
			InitContainers: renderSidecars(m),
			Volumes:        volumes, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			SecurityContext: podSecurity(template.Spec.SecurityContext),
			NodeSelector:    template.Spec.NodeSelector, Affinity: template.Spec.Affinity, Tolerations: template.Spec.Tolerations,
			HostAliases: template.Spec.HostAliases, TopologySpreadConstraints: template.Spec.TopologySpreadConstraints,
			ImagePullSecrets: slices.Clone(template.Spec.ImagePullSecrets),
		},
	}
	pod.Annotations = host.Merge(pod.Annotations, map[string]string{mountedAnnotation: digest})
	if !m.hasVolume() && template.Spec.TopologySpreadConstraints == nil {
		for _, key := range []string{corev1.LabelHostname, corev1.LabelTopologyZone} {
			pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
				TopologyKey: key, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
				LabelSelector: &metav1.LabelSelector{MatchLabels: m.labels()},
			})
		}
	}
	for _, ref := range image.ImagePullSecrets {
		if pull := (corev1.LocalObjectReference{Name: ref.Name}); !slices.Contains(pod.Spec.ImagePullSecrets, pull) {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, pull)
		}
	}
	return pod
}

func unprivileged() *corev1.SecurityContext {
	return &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

// podSecurity names no user and no group if the spec has a context of its own, so that the cluster can assign them.
func podSecurity(given *corev1.PodSecurityContext) *corev1.PodSecurityContext {
	id := new(int64(user))
	security := ptr.Deref(given, corev1.PodSecurityContext{RunAsUser: id, RunAsGroup: id, FSGroup: id})
	security.RunAsNonRoot = cmp.Or(security.RunAsNonRoot, new(true))
	security.FSGroupChangePolicy = cmp.Or(security.FSGroupChangePolicy, new(corev1.FSGroupChangeOnRootMismatch))
	security.SeccompProfile = cmp.Or(security.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	return &security
}

// renderSidecars has them start before the server, and stop after it.
func renderSidecars(m *server) (containers []corev1.Container) {
	for _, s := range ptr.Deref(m.shard, v1alpha1.ShardSettings{}).Sidecars {
		containers = append(containers, corev1.Container{
			Name: s.Name, Image: s.Image, Command: s.Command, Args: s.Args, Env: s.Env,
			VolumeMounts: s.VolumeMounts, Resources: s.Resources,
			RestartPolicy: new(corev1.ContainerRestartPolicyAlways), SecurityContext: unprivileged(),
		})
	}
	return containers
}

func probe(path string, period, failures int32) *corev1.Probe {
	return &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Port: intstr.FromInt32(v1alpha1.Port), Path: path},
		},
		PeriodSeconds: period, TimeoutSeconds: min(period, 5), FailureThreshold: failures,
	}
}

// renderVolumes mounts only the keys that are named, since a user's Secret may hold more.
func renderVolumes(m *server, files []file) (volumes []corev1.Volume, mounts []corev1.VolumeMount) {
	items := map[string][]corev1.KeyToPath{}
	for _, f := range files {
		items[f.volume] = append(items[f.volume], corev1.KeyToPath{Key: f.key, Path: f.key})
	}
	for _, f := range slices.CompactFunc(slices.Clone(files), func(a, b file) bool { return a.volume == b.volume }) {
		volume := corev1.Volume{Name: f.volume}
		if f.kind == host.Secrets {
			volume.Secret = &corev1.SecretVolumeSource{SecretName: f.name, Items: items[f.volume], DefaultMode: new(int32(0o440))}
		} else {
			volume.ConfigMap = &corev1.ConfigMapVolumeSource{
				LocalObjectReference: corev1.LocalObjectReference{Name: f.name}, Items: items[f.volume],
			}
		}
		volumes = append(volumes, volume)
		mounts = append(mounts, corev1.VolumeMount{Name: f.volume, MountPath: path.Join(configDirectory, f.volume), ReadOnly: true})
	}
	if !m.hasVolume() {
		volumes = append(volumes, corev1.Volume{
			Name: dataVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		})
	}
	mounts = append(mounts, corev1.VolumeMount{Name: dataVolume, MountPath: dataDirectory})
	return append(volumes, m.ExtraVolumes...), append(mounts, m.ExtraVolumeMounts...)
}

// imageName replaces the parts of the default that are given. A digest goes with either.
func imageName(fallback string, given v1alpha1.Image) string {
	if given.Repository == "" && given.Tag == "" {
		return fallback
	}
	repository, _, _ := strings.Cut(fallback, "@")
	tag := "latest"
	if i := strings.LastIndexByte(repository, ':'); i > strings.LastIndexByte(repository, '/') {
		repository, tag = repository[:i], repository[i+1:]
	}
	return cmp.Or(given.Repository, repository) + ":" + cmp.Or(given.Tag, tag)
}
