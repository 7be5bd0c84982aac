package confine

import (
	"cmp"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// withPods reviews a kind that has a template for pods at a path.
func (r *review) withPods(object *unstructured.Unstructured, path []string) error {
	// A Job that the cluster deleted would be made, and run, again.
	unstructured.RemoveNestedField(object.Object, "spec", "ttlSecondsAfterFinished")
	if object.GetKind() == "StatefulSet" {
		err := check(object, func(set *appsv1.StatefulSet) {
			for i := range set.Spec.VolumeClaimTemplates {
				r.claim(&set.Spec.VolumeClaimTemplates[i].Spec)
			}
		})
		if err != nil {
			return err
		}
	}
	content, found, err := unstructured.NestedMap(object.Object, path...)
	if err != nil || !found {
		return err
	}
	var template corev1.PodTemplateSpec
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &template); err != nil {
		return err
	}
	r.pod(&template.Spec)
	harden(&template.Spec)
	metav1.SetMetaDataLabel(&template.ObjectMeta, OwnerLabel, string(object.GetUID()))
	if content, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&template); err != nil {
		return err
	}
	return unstructured.SetNestedMap(object.Object, content, path...)
}

// pod covers what Pod Security does not, and host paths.
func (r *review) pod(pod *corev1.PodSpec) {
	if pod.NodeName != "" {
		r.refuse("a pod cannot name its node: leave nodeName out")
	}
	class := pod.PriorityClassName
	r.need(class == "" || slices.Contains(r.PriorityClasses, class), "priorityClasses", "the priority class %.253q", class)
	for _, toleration := range pod.Tolerations {
		// Every pod gets these two. An empty key tolerates all taints.
		usual := toleration.Effect == corev1.TaintEffectNoExecute &&
			(toleration.Key == corev1.TaintNodeNotReady || toleration.Key == corev1.TaintNodeUnreachable)
		r.need(usual || slices.Contains(r.Tolerations, toleration.Key), "tolerations", "the toleration of %.253q", toleration.Key)
	}
	for _, volume := range pod.Volumes {
		switch {
		case volume.HostPath != nil:
			wanted := volume.HostPath.Path
			allowed := path.Clean(wanted) == strings.TrimSuffix(wanted, "/") &&
				slices.ContainsFunc(r.HostPaths, func(directory string) bool {
					return strings.HasPrefix(wanted+"/", strings.TrimSuffix(directory, "/")+"/")
				})
			r.need(allowed, "hostPaths", "the host path %.253q", wanted)
		case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
			r.claim(&volume.Ephemeral.VolumeClaimTemplate.Spec)
		case volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, isCredential):
			r.refuse("the volume %.63q asks for a credential of the cluster, which no pod gets", volume.Name)
		}
	}
}

func isCredential(source corev1.VolumeProjection) bool {
	return source.ServiceAccountToken != nil || source.PodCertificate != nil
}

// harden takes the cluster's token away, and fills in what Pod Security's level restricted demands and the tenant has left open.
func harden(pod *corev1.PodSpec) {
	pod.ServiceAccountName, pod.DeprecatedServiceAccount, pod.AutomountServiceAccountToken = "", "", new(false)
	pod.SecurityContext = cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
	all := pod.SecurityContext
	all.RunAsNonRoot = cmp.Or(all.RunAsNonRoot, new(true))
	all.SeccompProfile = cmp.Or(all.SeccompProfile, &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault})
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			own := cmp.Or(containers[i].SecurityContext, &corev1.SecurityContext{})
			containers[i].SecurityContext = own
			// A privileged container that may not escalate is invalid, which would hide Pod Security's clearer refusal.
			own.AllowPrivilegeEscalation = cmp.Or(own.AllowPrivilegeEscalation, new(ptr.Deref(own.Privileged, false)))
			own.Capabilities = cmp.Or(own.Capabilities, &corev1.Capabilities{})
			if !slices.Contains(own.Capabilities.Drop, "ALL") {
				own.Capabilities.Drop = append(own.Capabilities.Drop, "ALL")
			}
		}
	}
}
