package virtual

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// rule says how one resource appears in the virtual workspace.
type rule interface {
	// entry returns nil if the resource is not served.
	entry(r *kv.Reader) (*catalog.Entry, error)
	// refusal returns why a request is refused, or nothing.
	refusal(request authorizer.Attributes) (string, error)
	// filter and writeConstraints hold for the visit's own request.
	filter() object.Filter
	writeConstraints() admissionchain.WriteConstraints
}

// ruleFor looks in the order of a workspace's own catalog: a built-in kind cannot be exported.
func (v *visit) ruleFor(r *kv.Reader, resource schema.GroupResource) (rule, error) {
	listed, err := v.APIs(r)
	if err != nil || listed == nil {
		return absent{v}, err
	}
	builtIn := v.deps.Catalog.BuiltInNamed(resource)
	i := slices.IndexFunc(listed.Entries, func(e *catalog.Entry) bool { return e.GroupResource() == resource })
	if i >= 0 && builtIn == nil {
		return exported{v, listed.Entries[i]}, nil
	}
	claim := v.claimOn(listed.Claims, resource, builtIn)
	switch {
	case builtIn != nil && builtIn.Resource == v.exports.Bindings.Resource:
		return bindings{v, builtIn, claim}, nil
	case claim != nil:
		return claim, nil
	}
	if dropped, wasClaimed := v.entered.(*claimed); wasClaimed && v.request.GetVerb() == "watch" && resource == resourceOf(v.request) {
		return dropped, nil // an open watch outlasts the claim, to tell of each object's leaving
	}
	return absent{v}, nil
}

const notBound = "the workspace has no APIBinding to this export that serves the resource"

// absent is a resource that the export neither offers nor claims.
type absent struct{ *visit }

func (absent) entry(*kv.Reader) (*catalog.Entry, error) { return nil, nil }
func (absent) writeConstraints() admissionchain.WriteConstraints {
	return admissionchain.WriteConstraints{}
}

func (a absent) refusal(request authorizer.Attributes) (string, error) {
	if a.consumer == logicalcluster.Wildcard {
		return "", nil // and it is not found
	}
	return fmt.Sprintf("the APIExport neither offers nor claims %s", resourceOf(request)), nil
}

// filter hides all, should the export gain the resource in the middle of the request.
func (absent) filter() object.Filter {
	return object.Filter{Visible: func(*object.Stored) (bool, error) { return false, nil }}
}

// exported is one of the export's own resources.
type exported struct {
	*visit
	resource *catalog.Entry
}

func (e exported) entry(*kv.Reader) (*catalog.Entry, error) { return e.resource, nil }
func (exported) writeConstraints() admissionchain.WriteConstraints {
	return admissionchain.WriteConstraints{ByProvider: true}
}

func (e exported) refusal(authorizer.Attributes) (string, error) {
	if e.consumer == logicalcluster.Wildcard {
		return "", nil
	}
	if served, err := e.Serves(e.reader, e.consumer, e.resource.GroupResource()); err != nil || served {
		return "", err
	}
	return notBound, nil
}

func (e exported) filter() object.Filter {
	return object.Filter{
		WasVisible: func(stored *object.Stored) (bool, error) { return e.Tagged(stored), nil },
		Leaving: func(stored *object.Stored) (bool, error) {
			if !e.Tagged(stored) {
				return false, nil
			}
			return e.Relabelling(e.reader, stored)
		},
		Visible: e.shows, InBulk: e.showsInBulk,
	}
}

func (e exported) shows(stored *object.Stored) (bool, error) {
	if e.enumerates() && !e.Tagged(stored) {
		return false, nil
	}
	return e.Serves(e.reader, stored.Cluster, e.resource.GroupResource())
}

func (e exported) showsInBulk(page *kv.Page) (func(*object.Stored) (bool, error), error) {
	unsure, err := e.UnsureTags(e.reader, page)
	return func(stored *object.Stored) (bool, error) {
		if unsure[stored.Cluster] {
			return e.shows(stored)
		}
		return e.Tagged(stored), nil
	}, err
}

// enumerates reports a request whose client may go on to rely on events. It sees
// an object only once that has its export tag or claim label, or it would not hear of its leaving.
func (v *visit) enumerates() bool {
	return v.request.GetVerb() == "list" || v.request.GetVerb() == "watch"
}

// bindings are the export's own APIBindings, which can always be read, and any that a claim adds.
type bindings struct {
	*visit
	builtIn *catalog.Entry
	claim   *claimed // or nil
}

func (b bindings) entry(*kv.Reader) (*catalog.Entry, error) {
	if b.claim == nil {
		return b.builtIn.Narrow(apiexport.ReadVerbs), nil
	}
	return b.builtIn, nil
}

func (b bindings) refusal(request authorizer.Attributes) (string, error) {
	switch reads := slices.Contains(apiexport.ReadVerbs, request.GetVerb()); {
	case !reads && b.claim != nil:
		return b.claim.refusal(request)
	case !reads:
		return "without a claim on them, apibindings can only be read", nil
	case b.consumer == logicalcluster.Wildcard:
		return "", nil
	}
	if bound, err := b.IsBoundIn(b.reader, b.consumer); err != nil || bound {
		return "", err
	}
	return notBound, nil
}

func (b bindings) filter() object.Filter {
	if b.claim == nil {
		return object.Filter{Visible: b.IsOwnBinding, WasVisible: b.IsOwnBinding, Among: b.Consumers()}
	}
	filter := b.claim.filter()
	filter.InBulk = nil // it knows only of the claim
	if slices.Contains(apiexport.ReadVerbs, b.request.GetVerb()) {
		filter.Visible, filter.WasVisible = either(b.IsOwnBinding, filter.Visible), either(b.IsOwnBinding, filter.WasVisible)
	}
	return filter
}

func (b bindings) writeConstraints() admissionchain.WriteConstraints {
	if b.claim == nil {
		return admissionchain.WriteConstraints{}
	}
	return b.claim.writeConstraints()
}

func either(first, second func(*object.Stored) (bool, error)) func(*object.Stored) (bool, error) {
	return func(stored *object.Stored) (bool, error) {
		if holds, err := first(stored); err != nil || holds {
			return holds, err
		}
		return second(stored)
	}
}
