package gc

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// findings sort the contents of a container into those to delete next, and those that can only be waited for.
type findings struct {
	occupied []kv.Prefix
	// rounds are the objects yet to be deleted. Each round is one transaction, and so has at most one object of each resource.
	rounds [][]object.Ref
	held   Remaining
}

func newFindings(occupied []kv.Prefix) *findings {
	return &findings{occupied: occupied, held: Remaining{Resources: map[string]int{}, Finalizers: map[string]int{}}}
}

// note takes an object with its metadata, or with the reason why that cannot be read.
// due counts the objects of the same resource that are in rounds already, and note returns the new count.
func (f *findings) note(ref object.Ref, meta *metav1.ObjectMeta, unreadable error, due int) int {
	switch {
	case kv.IsDamage(unreadable):
		f.held.Unreadable = ref.String() + " is damaged in the store, and an administrator of the server must delete it"
	case unreadable != nil:
		f.held.Unreadable = unreadable.Error()
	case !object.Terminating(meta):
		if due == len(f.rounds) {
			f.rounds = append(f.rounds, nil)
		}
		f.rounds[due] = append(f.rounds[due], ref)
		return due + 1
	default:
		for _, finalizer := range meta.Finalizers {
			f.held.Finalizers[finalizer]++
		}
	}
	f.held.Resources[ref.Resource.Name+"."+ref.Resource.Group]++
	f.held.Example = cmp.Or(f.held.Example, ref.String())
	return due
}
