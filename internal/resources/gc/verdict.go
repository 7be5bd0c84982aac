package gc

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

// ownerState is what has become of an owner.
type ownerState int

const (
	present ownerState = iota
	// waiting is an owner in foreground deletion, which goes after its dependents.
	waiting
	absent
	// unserved is an owner of a kind that the workspace lacks, and so may exist.
	unserved
	// unreachable is a namespaced owner of a cluster-scoped object: the reference cannot say where it is.
	unreachable
)

// keeps reports whether such an owner keeps its dependents alive.
func (s ownerState) keeps() bool { return s != waiting && s != absent }

// stateOf takes the metadata of the object that has the name in a reference.
func stateOf(reference metav1.OwnerReference, named *metav1.ObjectMeta) ownerState {
	switch {
	case named.UID != reference.UID:
		return absent
	case finalizing(named, metav1.FinalizerDeleteDependents):
		return waiting
	}
	return present
}

func finalizing(meta *metav1.ObjectMeta, finalizer string) bool {
	return object.Terminating(meta) && slices.Contains(meta.Finalizers, finalizer)
}

// verdict is what becomes of a dependent.
type verdict int

const (
	leaveAlone verdict = iota
	// dropReferences keeps the object, without its references to owners that are going or gone.
	dropReferences
	deleteInBackground
	// deleteInForeground deletes the object after its own dependents, since an owner waits for it and so for them too.
	deleteInForeground
)

// judge takes an object's references and the state of each owner. It returns the verdict, and the references that the object keeps.
// deleted, unless empty, is the hash of a UID that is known to be gone, which counts even after its CRD or binding has followed it.
// An object that is spared is never deleted.
func judge(references []metav1.OwnerReference, states []ownerState, deleted string, spared bool) (verdict, []metav1.OwnerReference) {
	var kept []metav1.OwnerReference
	for i, reference := range references {
		knownGone := states[i] == unserved && hashOf(reference.UID) == deleted
		if states[i].keeps() && !knownGone {
			kept = append(kept, reference)
		}
	}
	switch {
	case len(kept) == len(references):
		return leaveAlone, kept
	case len(kept) > 0 || spared:
		return dropReferences, kept
	case slices.Contains(states, waiting):
		return deleteInForeground, nil
	}
	return deleteInBackground, nil
}

// maxAncestors bounds the search for a cycle. A longer line of waiting owners is taken for one.
const maxAncestors = 256

// waitingOwnerFunc returns the owner that a dependent refers to, with that owner's references. It returns none unless the owner is waiting.
type waitingOwnerFunc func(dependent object.Ref, reference metav1.OwnerReference) (object.Ref, []metav1.OwnerReference, error)

// closesCycle reports whether blocking references to waiting owners lead from one of an object's references back to its own UID.
func closesCycle(uid types.UID, start object.Ref, first metav1.OwnerReference, waitingOwner waitingOwnerFunc) (bool, error) {
	seen := sets.New[types.UID]()
	var follow func(object.Ref, metav1.OwnerReference) (bool, error)
	follow = func(dependent object.Ref, reference metav1.OwnerReference) (bool, error) {
		if !blocks(reference) || seen.Has(reference.UID) {
			return false, nil
		}
		seen.Insert(reference.UID)
		if reference.UID == uid || len(seen) > maxAncestors {
			return true, nil
		}
		owner, further, err := waitingOwner(dependent, reference)
		if err != nil {
			return false, err
		}
		for _, next := range further {
			if found, err := follow(owner, next); err != nil || found {
				return found, err
			}
		}
		return false, nil
	}
	return follow(start, first)
}
