package gc

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// searchedNamespaces bounds the search for an owner, which has no index by UID.
const searchedNamespaces = 1000

// reportMisplaced records an event for each reference that cannot reach its owner's namespace.
// Like any event it may be lost: the collection goes on regardless.
func (c *Collector) reportMisplaced(job *jobs.Job, dependent object.Ref, meta *metav1.ObjectMeta) {
	for _, reference := range meta.OwnerReferences {
		misplaced, err := c.isMisplaced(job.Reader, dependent, reference)
		if misplaced {
			err = job.Update(func(tx *kv.Tx) error { return c.recordMisplaced(tx, dependent, meta, reference) })
		}
		if err != nil {
			klog.V(2).InfoS("Cannot report an owner in another namespace", "cluster", dependent.Cluster, "err", err)
		}
	}
}

func (c *Collector) isMisplaced(r *kv.Reader, dependent object.Ref, reference metav1.OwnerReference) (bool, error) {
	state, _, err := c.findOwner(r, dependent, reference)
	if err != nil || state != absent {
		return state == unreachable, err
	}
	entry, err := c.entryOf(r, dependent.Cluster, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind())
	if entry == nil || !entry.Namespaced {
		return false, err
	}
	// Each step takes the first key of the next namespace that has objects of the kind.
	all, next := entry.Resource.In(dependent.Cluster, ""), kv.PageOptions{Limit: 1}
	for range searchedNamespaces {
		page, err := r.Page(all, next)
		if err != nil || len(page.Entries) == 0 {
			return false, err
		}
		namespace := object.RefOf(page.Entries[0].Key).Namespace
		_, owner, err := c.load(r, entry.Resource.Ref(dependent.Cluster, namespace, reference.Name))
		if err != nil || (owner != nil && owner.UID == reference.UID) {
			return err == nil, err
		}
		next.From = kv.Key(entry.Resource.In(dependent.Cluster, namespace) + "\xff") // no escaped name has that byte
	}
	return false, nil
}

// recordMisplaced derives the event's name, so that a repeated job adds none.
func (c *Collector) recordMisplaced(tx *kv.Tx, dependent object.Ref, meta *metav1.ObjectMeta, owner metav1.OwnerReference) error {
	entry, err := c.catalog.Find(tx.WithoutPreconditions(), dependent.Cluster,
		func(e *catalog.Entry) bool { return e.Resource == dependent.Resource })
	if entry == nil {
		return err
	}
	const component, longestName = "garbage-collector-controller", 200
	name := strings.ToValidUTF8(meta.Name[:min(len(meta.Name), longestName)], "") + "." + hashOf(meta.UID + owner.UID)[:16]
	now := metav1.Now()
	return c.events.Ensure(tx, dependent.Cluster, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(dependent.Namespace, metav1.NamespaceDefault), Name: name},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: schema.GroupVersion{Group: entry.Group, Version: entry.StorageVersion}.String(), Kind: entry.Names.Kind,
			Namespace: dependent.Namespace, Name: meta.Name, UID: meta.UID,
		},
		Type: corev1.EventTypeWarning, Reason: "OwnerRefInvalidNamespace",
		Message: fmt.Sprintf("ownerRef [%.300s/%.300s, namespace: %s, name: %.300s, uid: %.100s] does not exist in namespace %[3]q",
			owner.APIVersion, owner.Kind, dependent.Namespace, owner.Name, owner.UID),
		Source: corev1.EventSource{Component: component}, ReportingController: component,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}
