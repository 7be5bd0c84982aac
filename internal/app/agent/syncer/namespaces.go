package syncer

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// anyNamespace is the NamespaceHashLabel of a namespace that may hold copies from all of a consumer's.
const anyNamespace = "any"

// namespaceUser is the label by which this agent needs a namespace for this kind.
func (p *pass) namespaceUser() string {
	return v1alpha1.UserPrefix(p.agent) + rules.Hash(p.kind.resource())
}

// isTenants reports a namespace that an agent has made for this consumer.
func (p *pass) isTenants(namespace *unstructured.Unstructured) bool {
	return namespace.GetLabels()[v1alpha1.ClusterLabel] == p.Cluster
}

// joinNamespace makes sure that a namespace exists, and that it stays while this kind has copies in it.
// It reports false while the namespace is being deleted.
func (p *pass) joinNamespace(ctx context.Context, name string, dedicated bool) (usable bool, _ error) {
	if name == "" {
		return true, nil
	}
	all, shared := p.cluster.Resource(namespaces), name == p.kind.Rules.Naming.Shared
	namespace, err := find(ctx, all, name)
	switch {
	case err != nil:
		return false, err
	case namespace == nil:
		_, err = all.Create(ctx, p.newNamespace(name, shared, dedicated), metav1.CreateOptions{FieldManager: fieldManager})
	case !shared && !p.isTenants(namespace):
		return false, fault.Problemf(nameTaken, "the namespace %s is taken in the service cluster", name)
	case namespace.GetDeletionTimestamp() != nil:
		p.follow(v1alpha1.Service, namespaces, "", name)
		// It may have gone before the agent looked out for that.
		if namespace, err = find(ctx, all, name); err != nil || namespace != nil {
			return false, err
		}
		return p.joinNamespace(ctx, name, dedicated)
	case shared || slices.Contains(usersOf(namespace), p.namespaceUser()):
		return true, nil
	default:
		patch := metadataPatch{Labels: map[string]*string{}}
		for key, value := range p.namespaceLabels(namespace.GetLabels()) {
			patch.Labels[key] = &value
		}
		_, err = patch.send(ctx, all, namespace)
	}
	if err != nil {
		return false, refusal("the service cluster refuses the namespace "+name, err)
	}
	if p.kind.usesSecrets() {
		return true, p.kind.engine.AllowSecrets(ctx, name)
	}
	return true, nil
}

// namespaceLabels returns what this kind adds to those of a namespace.
func (p *pass) namespaceLabels(present labels.Set) labels.Set {
	const podSecurity = "pod-security.kubernetes.io/enforce"
	added := labels.Set{p.namespaceUser(): "true"}
	if p.kind.mayRunTenantsPods() && !present.Has(podSecurity) {
		added[podSecurity] = "baseline"
	}
	return added
}

func (p *pass) newNamespace(name string, shared, dedicated bool) *unstructured.Unstructured {
	own := labels.Merge(p.namespaceLabels(nil), labels.Set{v1alpha1.AgentLabel: p.agent})
	if !shared {
		own[v1alpha1.ClusterLabel], own[v1alpha1.NamespaceHashLabel] = p.Cluster, anyNamespace
	}
	namespace := &unstructured.Unstructured{}
	if dedicated {
		own[v1alpha1.NamespaceHashLabel] = rules.Hash(p.Namespace)
		namespace.SetAnnotations(map[string]string{v1alpha1.NamespaceAnnotation: p.Namespace})
	}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	namespace.SetName(name)
	namespace.SetLabels(own)
	return namespace
}

// joinedNamespaces returns the consumer's namespaces in which something may have been made for this original.
func (p *pass) joinedNamespaces(ctx context.Context) ([]unstructured.Unstructured, error) {
	if p.kind.Placed != nil {
		return p.placedNamespace(ctx)
	}
	list, err := p.cluster.Resource(namespaces).List(ctx, metav1.ListOptions{
		LabelSelector: v1alpha1.ClusterLabel + "=" + p.Cluster + "," + p.namespaceUser() + "," +
			v1alpha1.NamespaceHashLabel + " in (" + anyNamespace + "," + rules.Hash(p.Namespace) + ")",
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(namespace unstructured.Unstructured) bool {
		return namespace.GetDeletionTimestamp() != nil
	}), nil
}

// leaveNamespace does nothing while this kind has copies in the namespace. The last kind to leave deletes it.
func (p *pass) leaveNamespace(ctx context.Context, namespace *unstructured.Unstructured) error {
	name, all := namespace.GetName(), p.cluster.Resource(namespaces)
	if used, err := p.hasCopiesIn(ctx, name); err != nil || used {
		return err
	}
	keep := len(usersOf(namespace)) > 1 || namespace.GetAnnotations()[v1alpha1.KeepAnnotation] != ""
	if !keep && p.kind.Source.Namespaced {
		// Whatever is left of the kind is not the agent's to delete.
		others, err := p.copies(name).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return err
		}
		keep = len(others.Items) > 0
	}
	if !keep {
		return deleteUnchanged(ctx, all, namespace)
	}
	_, err := metadataPatch{Labels: map[string]*string{p.namespaceUser(): nil}}.send(ctx, all, namespace)
	return ignoreNotFound(err)
}

func (p *pass) hasCopiesIn(ctx context.Context, namespace string) (bool, error) {
	if p.kind.Source.Namespaced {
		first := metav1.ListOptions{LabelSelector: p.kind.copyLabels(p.agent).String(), Limit: 1}
		if list, err := p.copies(namespace).List(ctx, first); err != nil || len(list.Items) > 0 {
			return true, err
		}
	}
	for _, rule := range p.kind.Rules.Related {
		resource := rule.Resources[v1alpha1.Service]
		if rule.Origin != v1alpha1.Workspace || rule.Namespaces == nil || !p.kind.Related[resource].Namespaced {
			continue // its copies are only where that of their primary object is
		}
		found, err := p.list(ctx, v1alpha1.Service, resource, namespace, metav1.ListOptions{LabelSelector: v1alpha1.ClusterLabel})
		if err != nil {
			return true, err
		}
		for i := range found {
			if slices.ContainsFunc(usersOf(&found[i]), func(key string) bool {
				return strings.HasPrefix(key, v1alpha1.UserPrefix(p.agent))
			}) {
				return true, nil
			}
		}
	}
	return false, nil
}
