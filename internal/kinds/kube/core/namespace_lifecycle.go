package core

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1alpha1 "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var immortalNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}

type namespaceState struct{ exists, terminating bool }

func (k *Kinds) installLifeCycle() {
	k.namespaces = object.Projection(k.Namespaces, func(ns *corev1.Namespace) (namespaceState, error) {
		return namespaceState{ns != nil, ns != nil && object.Terminating(ns)}, nil
	})
	k.emptying = k.deps.Jobs.Register("namespace", k.emptyNamespace)
	kinds.SetStorageHooks(k.deps.Registry, k.Namespaces, object.Hooks[corev1.Namespace]{
		GracefulDelete: true,
		HasFinalizers:  func(ns *corev1.Namespace) bool { return len(ns.Spec.Finalizers) > 0 },
		OnTerminate:    k.onNamespaceTerminate,
		OnDelete:       k.onNamespaceDelete,
	})
	kinds.SetAdmissionHooks(k.deps.Registry, k.Namespaces, admissionchain.Hooks[corev1.Namespace]{Validate: k.admitNamespace})
}

// RequireNamespace is the create check that refuses objects in a namespace that is missing or being deleted.
func (k *Kinds) RequireNamespace(r *kv.Reader, ref object.Ref) error {
	if ref.Namespace == "" {
		return nil
	}
	switch state, err := k.namespaces.Get(r, k.Namespaces.Key(ref.Cluster, "", ref.Namespace)); {
	case err != nil:
		return err
	case !state.exists:
		return apierrors.NewNotFound(corev1.Resource("namespaces"), ref.Namespace)
	case state.terminating:
		refusal := apierrors.NewForbidden(ref.Resource.GroupResource(), ref.Name,
			fmt.Errorf("unable to create new content in namespace %s because it is being terminated", ref.Namespace))
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace",
			Message: fmt.Sprintf("namespace %s is being terminated", ref.Namespace),
		}}
		return refusal
	}
	return nil
}

// Accepts reports whether new objects can be created in the namespace.
func (k *Kinds) Accepts(r *kv.Reader, cluster logicalcluster.ID, namespace string) (bool, error) {
	err := k.deps.Objects.CheckContainers(r, k.ConfigMaps.Resource.Ref(cluster, namespace, ""))
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	return err == nil, err
}

// Immortal reports whether the object is a namespace that goes only with its workspace.
func (k *Kinds) Immortal(ref object.Ref) bool {
	return ref.Resource == k.Namespaces.Resource && slices.Contains(immortalNamespaces, ref.Name)
}

func (k *Kinds) admitNamespace(r *admissionchain.Request[corev1.Namespace]) error {
	if r.New != nil || !slices.Contains(immortalNamespaces, r.GetName()) {
		return nil
	}
	if going, err := k.workspaceIsGoing(r.Reader, r.Cluster); err != nil || going {
		return err
	}
	return r.Forbid("this namespace may not be deleted")
}

func (k *Kinds) workspaceIsGoing(r *kv.Reader, cluster logicalcluster.ID) (bool, error) {
	info, err := k.deps.Clusters.Get(r, cluster)
	return info != nil && info.Phase == corev1alpha1.PhaseDeleting, err
}

func (k *Kinds) onNamespaceTerminate(tx *kv.Tx, cluster logicalcluster.ID, ns *corev1.Namespace) error {
	ns.Status.Phase = corev1.NamespaceTerminating
	going, err := k.workspaceIsGoing(&tx.Reader, cluster)
	if err != nil {
		return err
	}
	if going {
		// The workspace has usually been emptied already, and nothing can be added to it.
		content, err := k.deps.Catalog.Prefixes(&tx.Reader, cluster, ns.Name, nil)
		if err != nil {
			return err
		}
		if empty, err := tx.Empty(content...); err != nil || empty {
			release(ns)
			return err
		}
	}
	if len(ns.Spec.Finalizers) == 0 {
		hold(ns) // a client has removed it beforehand
	}
	k.emptying.Add(tx, string(cluster), ns.Name)
	return nil
}

func hold(ns *corev1.Namespace) {
	if !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
		ns.Spec.Finalizers = append(ns.Spec.Finalizers, corev1.FinalizerKubernetes)
	}
}

func release(ns *corev1.Namespace) {
	ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
}

func (k *Kinds) onNamespaceDelete(tx *kv.Tx, cluster logicalcluster.ID, ns *corev1.Namespace) error {
	content, err := k.deps.Catalog.Prefixes(&tx.Reader, cluster, ns.Name, nil)
	if err != nil {
		return err
	}
	// The job ends with the namespace, so it can never touch a later one of this name.
	tx.Delete(k.emptying.Key(string(cluster), ns.Name))
	return gc.RequireEmpty(tx, k.Namespaces.Resource.Ref(cluster, "", ns.Name), content)
}

func (k *Kinds) emptyNamespace(job *jobs.Job) error {
	cluster, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	content, err := k.deps.Catalog.Prefixes(job.Reader, cluster, name, nil)
	if err != nil {
		return err
	}
	empty, held, err := gc.DeleteContents(job, k.deps.Objects, content)
	if err != nil || (!empty && held == nil) {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		return k.Namespaces.Edit(tx, cluster, "", name, func(ns *corev1.Namespace) error {
			reportRemains(ns, held)
			if !empty {
				return nil
			}
			release(ns)
			return job.Finish(tx)
		})
	})
}
