package admissionchain

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Plugin is one step of a phase of admission.
type Plugin struct {
	For object.Resources
	Run func(*Write) error
}

// Route says how a request has reached its resource.
type Route struct {
	Target *object.Target
	Entry  *catalog.Entry
	// Virtual is set if a virtual workspace has let the request in, and not, or not only, the roles of its own workspace.
	Virtual *WriteConstraints
}

// WriteConstraints are further conditions on the writes of one request. Either may be nil.
type WriteConstraints struct {
	// Prepare may change the object that will be stored, before any plugin sees it. It sees no subresources.
	Prepare func(a admission.Attributes, obj metav1.Object) error
	// Check comes before any other validation of the chain.
	Check func(admission.Attributes) error
	// ByProvider marks a provider's write of its own resource through its virtual workspace, which the consumer's policies do not see.
	ByProvider bool
}

// Write is a client's write, in one phase of admission.
type Write struct {
	admission.Attributes
	*kv.Reader
	Route
	Interfaces admission.ObjectInterfaces
}

// fresh is the reader of a kind's hooks, which may decide by what has just been written on another shard.
func (w *Write) fresh() *kv.Reader { return w.WithConsistency(kv.Fresh) }

// For returns the chain as the upstream handlers of one request call it.
func (c *Chain) For(route Route) admission.Interface { return routed{c, route} }

type routed struct {
	chain *Chain
	route Route
}

func (routed) Handles(admission.Operation) bool { return true }

func (r routed) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return object.APIError(r.chain.admit(r.write(ctx, a, o)))
}

func (r routed) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return object.APIError(r.chain.validate(r.write(ctx, a, o)))
}

func (r routed) write(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) *Write {
	return &Write{Attributes: a, Reader: r.chain.objects.DB.Read(ctx), Route: r.route, Interfaces: o}
}
