// Package stock knows the kinds of Kubernetes that a sync target runs: where their pods are, and what those refer to.
//
// Start with stock.go. The server uses References to decide what a target may read, and the agent to decide what it copies.
package stock

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// The stock resources.
var (
	Deployments  = schema.GroupResource{Group: "apps", Resource: "deployments"}
	StatefulSets = schema.GroupResource{Group: "apps", Resource: "statefulsets"}
	Jobs         = schema.GroupResource{Group: "batch", Resource: "jobs"}
	CronJobs     = schema.GroupResource{Group: "batch", Resource: "cronjobs"}
	Services     = schema.GroupResource{Resource: "services"}
	Ingresses    = schema.GroupResource{Group: "networking.k8s.io", Resource: "ingresses"}
	Claims       = schema.GroupResource{Resource: "persistentvolumeclaims"}

	// Pods and ReplicaSets are always empty in a workspace. They are served because kubectl and Helm list them.
	Pods        = schema.GroupResource{Resource: "pods"}
	ReplicaSets = schema.GroupResource{Group: "apps", Resource: "replicasets"}

	Secrets    = schema.GroupResource{Resource: "secrets"}
	ConfigMaps = schema.GroupResource{Resource: "configmaps"}
)

// Field is one of a spec, with its empty value in CEL.
type Field struct{ Name, Empty string }

// Allocated are the fields of a spec that the cluster fills in. The tenant owns the spec, so it finds them in the status.
var Allocated = map[schema.GroupResource][]Field{
	Services: {{"clusterIP", "''"}, {"ports", "[]"}},
	Claims:   {{"volumeName", "''"}, {"storageClassName", "''"}},
}

// PodTemplatePath returns where a resource has the template of its pods, or nil. It also knows DaemonSets, should a provider add them.
func PodTemplatePath(resource schema.GroupResource) []string {
	switch {
	case resource == CronJobs:
		return []string{"spec", "jobTemplate", "spec", "template"}
	case resource.Group == "apps", resource.Group == "batch", resource == schema.GroupResource{Resource: "replicationcontrollers"}:
		return []string{"spec", "template"}
	}
	return nil
}

// Refers reports whether a resource's objects can name Secrets or ConfigMaps.
func Refers(resource schema.GroupResource) bool {
	return resource == Ingresses || PodTemplatePath(resource) != nil
}

// Object has the fields of any stock kind that name other objects.
type Object struct {
	Spec struct {
		withPods
		JobTemplate          struct{ Spec withPods }   `json:"jobTemplate"`
		TLS                  []networkingv1.IngressTLS `json:"tls"`
		VolumeClaimTemplates []struct{}                `json:"volumeClaimTemplates"`
	} `json:"spec"`
}

type withPods struct {
	Template corev1.PodTemplateSpec `json:"template"`
}

// Parse returns an Object that names nothing if the JSON does not fit Kubernetes' types. No cluster would accept that either.
func Parse(data []byte) (o Object) {
	if json.Unmarshal(data, &o) != nil {
		return Object{}
	}
	return o
}

// Reference names a Secret or a ConfigMap in the same namespace.
type Reference struct {
	Resource schema.GroupResource
	Name     string
}

// References returns all that the object names. It leaves out kube-root-ca.crt, of which each cluster has its own.
func (o Object) References() sets.Set[Reference] {
	found := references{}
	for _, tls := range o.Spec.TLS {
		found.add(Secrets, tls.SecretName)
	}
	found.inPod(&o.Spec.Template.Spec)
	found.inPod(&o.Spec.JobTemplate.Spec.Template.Spec)
	return sets.Set[Reference](found).Delete(Reference{ConfigMaps, "kube-root-ca.crt"})
}

// Names returns the References to one resource, in order.
func (o Object) Names(resource schema.GroupResource) (names []string) {
	for reference := range o.References() {
		if reference.Resource == resource {
			names = append(names, reference.Name)
		}
	}
	slices.Sort(names)
	return names
}

type references sets.Set[Reference]

func (r references) add(resource schema.GroupResource, name string) {
	if name != "" {
		r[Reference{resource, name}] = sets.Empty{}
	}
}

func (r references) inPod(pod *corev1.PodSpec) {
	for _, secret := range pod.ImagePullSecrets {
		r.add(Secrets, secret.Name)
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, from := range container.EnvFrom {
			r.add(Secrets, orZero(from.SecretRef).Name)
			r.add(ConfigMaps, orZero(from.ConfigMapRef).Name)
		}
		for _, variable := range container.Env {
			r.add(Secrets, orZero(orZero(variable.ValueFrom).SecretKeyRef).Name)
			r.add(ConfigMaps, orZero(orZero(variable.ValueFrom).ConfigMapKeyRef).Name)
		}
	}
	for _, volume := range pod.Volumes {
		r.add(Secrets, orZero(volume.Secret).SecretName)
		r.add(Secrets, orZero(orZero(volume.CSI).NodePublishSecretRef).Name)
		r.add(ConfigMaps, orZero(volume.ConfigMap).Name)
		for _, source := range orZero(volume.Projected).Sources {
			r.add(Secrets, orZero(source.Secret).Name)
			r.add(ConfigMaps, orZero(source.ConfigMap).Name)
		}
	}
}

func orZero[T any](pointer *T) (zero T) { return ptr.Deref(pointer, zero) }
