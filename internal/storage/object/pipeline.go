package object

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Pipeline is all that happens inside the transaction of a write, whoever makes it. The stages run in the order of the
// fields, and the hooks of a stage in the order of their list. Any hook may refuse the write, and all run again if the
// transaction starts over. A dry run skips them.
type Pipeline struct {
	// CreateChecks see each new object.
	CreateChecks []CreateCheck
	// Kinds may change the object. A resource has at most one entry, so their order does not matter.
	Kinds []KindHooks
	// Label, if set, has the last word on the object. It returns next itself if that needs no change.
	Label func(r *kv.Reader, next *Stored) (*Stored, error)

	// A write that changes nothing ends here.

	Indexes   []Index
	Observers []Observer
	// Limit, if set, sees only clients' writes, except those that delete an object or start to. Old is nil for a create.
	Limit func(ctx context.Context, old, next *Stored) error

	// Derivations take the place of writes that would reach every workspace. They run on each read.
	Derivations []Derivation
}

// CreateCheck refuses a new object whose container is missing or being deleted. It reads the
// container through r, so that a transaction commits only if the container stays as it is.
type CreateCheck func(r *kv.Reader, ref Ref) error

// Index keeps keys below kv.Indexes in step with objects.
type Index struct {
	For Resources
	// Keys returns those that exist for as long as the object looks like this.
	Keys func(*Stored) ([]kv.Key, error)
}

// Observer reacts to changes after they have been put in the transaction. It may write other objects and add jobs.
type Observer struct {
	For     Resources
	Observe func(tx *kv.Tx, change Change) error
}

// Change is one write of one object. Old is nil for a create, and New for a delete.
type Change struct {
	Ref
	Old, New *Stored
	Origin   Origin
}

// Origin says who has asked for a write. The zero Origin is the server, also when it acts on a client's write of another object.
type Origin struct {
	// Client is set if a request has named this very object.
	Client bool
	// Subresource is that of the request, such as "status".
	Subresource string
}

// Resources says which resources a hook is for.
type Resources struct {
	builtIn, custom bool
	named           []Resource
}

var (
	// AllResources is for a hook that sees every write.
	AllResources = Resources{builtIn: true, custom: true}
	// CustomResources are those that come from a CRD or a binding.
	CustomResources = Resources{custom: true}
)

// Only returns the given resources.
func Only(resources ...Resource) Resources { return Resources{named: resources} }

// Has reports whether the resource is among them.
func (r Resources) Has(resource Resource) bool {
	if resource.IsBuiltIn() && r.builtIn || !resource.IsBuiltIn() && r.custom {
		return true
	}
	return slices.Contains(r.named, resource)
}

// Notify shows a change to the observers that are for its resource, in order.
func Notify(tx *kv.Tx, observers []Observer, change Change) error {
	for i := range observers {
		if !observers[i].For.Has(change.Resource) {
			continue
		}
		if err := observers[i].Observe(tx, change); err != nil {
			return err
		}
	}
	return nil
}

var errNoPipeline = errors.New("an object was written before the write pipeline was frozen")

// Freeze gives the store its pipeline, once. Until then every write fails. It is not an argument
// of a constructor because hooks write objects, and so need the store before they exist themselves.
func (s *Store) Freeze(pipeline Pipeline) error {
	if s.pipeline != nil {
		return errors.New("the write pipeline is frozen already")
	}
	kinds := map[Resource]KindHooks{}
	for _, kind := range pipeline.Kinds {
		if kinds[kind.resource()] != nil {
			return fmt.Errorf("%s has been given storage hooks twice", kind.resource())
		}
		kinds[kind.resource()] = kind
	}
	s.pipeline, s.kinds = &pipeline, kinds
	s.derivations.Store(&pipeline.Derivations)
	return nil
}
