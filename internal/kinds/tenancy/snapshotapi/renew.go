package snapshotapi

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiluuid "k8s.io/apimachinery/pkg/util/uuid"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/manifests"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
)

// newUID follows from the old one, so that an object can name an owner that has yet to come.
func newUID(id logicalcluster.ID, old types.UID) types.UID {
	if old == "" {
		return utiluuid.NewUUID()
	}
	sum := sha256.Sum256([]byte(string(id) + "/" + string(old)))
	sum[6], sum[8] = sum[6]&0x0f|0x80, sum[8]&0x3f|0x80 // a UUID of version 8
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]))
}

// renew makes a saved object one that a user could send to the new workspace, but for its UID and status.
func (b *batch) renew(saved runtime.Object) {
	meta := saved.(metav1.Object)
	meta.SetUID(newUID(b.call.Cluster, meta.GetUID()))
	meta.SetResourceVersion("")
	meta.SetLabels(b.withoutServers(meta.GetLabels()))
	meta.SetAnnotations(b.withoutServers(meta.GetAnnotations()))
	if finalizers := meta.GetFinalizers(); len(finalizers) > 0 {
		meta.SetFinalizers(slices.DeleteFunc(finalizers,
			func(key string) bool { return admissionchain.Reserved(key) || isOfWorkloads(key) }))
	}
	if owners := meta.GetOwnerReferences(); len(owners) > 0 {
		meta.SetOwnerReferences(b.renewOwners(owners))
	}
	if secret, ok := saved.(*corev1.Secret); ok && secret.Type == corev1.SecretTypeServiceAccountToken {
		delete(secret.Annotations, corev1.ServiceAccountUIDKey)
		delete(secret.Data, corev1.ServiceAccountTokenKey)
	}
}

// isOfWorkloads reports the keys that tie an object to its copy in a cluster, which is the original's.
func isOfWorkloads(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix(domain, workload.SchemeGroupVersion.Group)
}

func (b *batch) withoutServers(keys map[string]string) map[string]string {
	maps.DeleteFunc(keys, func(key, _ string) bool {
		if key == core.PathAnnotation {
			keys[key] = "" // admission puts it right, on those that have it
			return b.Finish
		}
		return b.deps.Admission.ServerOwns(b.entry.GroupResource(), key) || isOfWorkloads(key)
	})
	if len(keys) == 0 {
		return nil
	}
	return keys
}

// withServers adds those keys of the present object that are the server's.
func (b *batch) withServers(keys, present map[string]string) map[string]string {
	for key, value := range present {
		if b.deps.Admission.ServerOwns(b.entry.GroupResource(), key) {
			keys = k8slabels.Merge(keys, k8slabels.Set{key: value})
		}
	}
	return keys
}

func (b *batch) renewOwners(owners []metav1.OwnerReference) (renewed []metav1.OwnerReference) {
	for _, owner := range owners {
		owner.UID = newUID(b.call.Cluster, owner.UID)
		switch schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String() {
		case "LogicalCluster.core.kcp.io":
			owner.UID = b.cluster
		case "APIBinding.apis.kcp.io":
			owner.Name = cmp.Or(b.Bindings[owner.Name], owner.Name)
		case "Workspace.tenancy.kcp.io":
			if b.WithoutChildren {
				continue
			}
		}
		renewed = append(renewed, owner)
	}
	return renewed
}

// reconcile settles what an object that the new workspace has from the start becomes. It reports false if that stays as it is.
func (w *write) reconcile(present runtime.Object) (changes bool) {
	meta := present.(metav1.Object)
	switch saved := w.object.(type) {
	case *corev1.ConfigMap:
		if saved.Name == "kube-root-ca.crt" {
			return false
		}
	case *corev1.Secret:
		if saved.Type == corev1.SecretTypeServiceAccountToken {
			return false
		}
	case *rbacv1.ClusterRoleBinding:
		if saved.Name == "workspace-admin" {
			w.joinAdmins(saved, present.(*rbacv1.ClusterRoleBinding))
		}
	}
	if w.Finish {
		w.keepMetadataOnly(present)
	}
	return !manifests.IsGiven(meta)
}

// joinAdmins keeps whoever restores a workspace its admin, and tells them who else is.
func (w *write) joinAdmins(saved, present *rbacv1.ClusterRoleBinding) {
	for _, subject := range saved.Subjects {
		if !slices.Contains(present.Subjects, subject) {
			w.warnings.Insert(fmt.Sprintf("the saved roles hold, so the %s %.100q is an admin too: coppice access shows who can enter",
				strings.ToLower(subject.Kind), subject.Name))
		}
	}
	for _, subject := range present.Subjects {
		if !slices.Contains(saved.Subjects, subject) {
			saved.Subjects = append(saved.Subjects, subject)
		}
	}
}

// keepMetadataOnly makes the LogicalCluster the new one, with those labels and annotations of the saved one that its admin decides.
func (w *write) keepMetadataOnly(present runtime.Object) {
	labels, annotations := w.meta.GetLabels(), w.meta.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		limits := key == directory.TenantAnnotation || strings.HasPrefix(key, directory.LimitPrefix)
		if limits && key != directory.TenantAnnotation {
			w.warnings.Insert("the annotation " + key + " has been left out: a server admin sets limits")
		}
		return limits || slices.Contains(workspace.InactiveAnnotations, key)
	})
	w.object = present.DeepCopyObject()
	w.meta = w.object.(metav1.Object)
	w.meta.SetLabels(k8slabels.Merge(labels, w.meta.GetLabels()))
	w.meta.SetAnnotations(k8slabels.Merge(annotations, w.meta.GetAnnotations()))
}
