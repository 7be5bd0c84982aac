package sharing

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/admit"
	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

const (
	bindingFinalizer = "apis.kcp.io/apibinding-finalizer"
	// exportLabel is a digest of the export's id and name.
	exportLabel = "internal.apis.kcp.io/export"
	// identityAnnotation holds the identity that a binding has pinned.
	identityAnnotation = "internal.apis.kcp.io/identity"
)

func exportDigest(id logical.ID, name string) string { return logical.Digest(string(id) + ":" + name) }

// pinOf returns the export that a stored binding points at. Its identity is empty until that export has one.
func pinOf(binding *apis.APIBinding) exportRef {
	return exportRef{binding.Annotations[identityAnnotation], logical.ID(binding.Status.APIExportClusterName), binding.Spec.Reference.Export.Name}
}

// bindingState is what requests need of a binding.
type bindingState struct {
	pin         exportRef
	terminating bool
}

func (s *Sharing) installBindings() {
	s.pins = object.View(s.Bindings, func(binding *apis.APIBinding) (*bindingState, error) {
		if binding == nil {
			return nil, nil
		}
		return &bindingState{pinOf(binding), object.Terminating(binding)}, nil
	})
	s.rebinding = s.env.Jobs.Register("binding", func(job *work.Job) error {
		return job.Update(func(tx *store.Tx) error { return s.Reconsider(tx, logical.ID(job.Args[0]), job.Args[1]) })
	})
	s.unbinding = s.env.Jobs.Register("unbind", s.unbind)
	s.env.Catalog.Bindings = s
	s.Bindings.SetRules(object.Rules[apis.APIBinding]{Lingers: true, OnWrite: s.onBindingWrite, OnMark: s.onBindingMark, OnDelete: s.onBindingDelete})
	admit.SetRules(s.env.Admission, s.Bindings, admit.Rules[apis.APIBinding]{
		Mutate: s.completeBinding, Validate: s.admitBinding, HasPath: true,
		Replaced: []string{exportLabel, identityAnnotation, extraDomain}, Finalizers: []string{bindingFinalizer},
	})
}

// Entry implements catalog.Source.
func (s *Sharing) Entry(r *store.Reader, id logical.ID, resource schema.GroupResource, owner cluster.Owner) (*catalog.Entry, error) {
	key := s.Bindings.Key(id, "", owner.Binding)
	binding, err := s.pins.Get(r, key)
	if err != nil || binding == nil {
		return nil, err
	}
	// A record outlives its bindings, so there is no need to guard on it.
	record, err := s.records.Get(r.Unguarded(), binding.pin.key())
	if err != nil {
		return nil, err
	}
	if record == nil || record.entries[resource] == nil {
		return nil, s.explainMissingOffer(r, key, resource)
	}
	entry := *record.entries[resource]
	entry.Owner, entry.Terminating, entry.Sources = owner, binding.terminating, []store.Range{entry.Sources[0], key}
	return &entry, nil
}

// explainMissingOffer returns nil if the binding has just gone, and its record with it. Anything else is damage.
func (s *Sharing) explainMissingOffer(r *store.Reader, binding store.Key, resource schema.GroupResource) error {
	if entry, err := r.Unguarded().Get(binding); err != nil || entry == nil {
		return err
	}
	return fmt.Errorf("the schema of the bound resource %s is missing from the store", resource)
}

// Reconsider implements catalog.Source.
func (s *Sharing) Reconsider(tx *store.Tx, id logical.ID, name string) error {
	return s.Bindings.Refresh(tx, id, "", name)
}

// completeBinding notes in the label where the reference led, so that the
// permission check and the transaction both hold for that very workspace.
func (s *Sharing) completeBinding(r *admit.Request[apis.APIBinding]) error {
	if r.Old != nil {
		return nil
	}
	object.AddFinalizer(r.New, bindingFinalizer)
	delete(r.New.Labels, exportLabel)
	reference := r.New.Spec.Reference.Export
	provider, err := s.env.Clusters.Find(r.Reader, r.Cluster, reference.Path)
	if provider != nil {
		object.Label(r.New, exportLabel, exportDigest(provider.ID, reference.Name))
	}
	return err
}

func (s *Sharing) admitBinding(r *admit.Request[apis.APIBinding]) error {
	if r.New == nil {
		return nil
	}
	for i, claim := range r.New.Spec.PermissionClaims {
		if byLabel := len(claim.Selector.MatchLabels)+len(claim.Selector.MatchExpressions) > 0; byLabel == claim.Selector.MatchAll {
			return r.Forbid("spec.permissionClaims[%d].selector must have either matchAll, or matchLabels and matchExpressions", i)
		}
	}
	if r.Old != nil {
		return nil
	}
	if r.Cluster.IsSystem() {
		return r.Forbid("%s holds only built-in kinds", r.Cluster)
	}

	reference := r.New.Spec.Reference.Export
	provider, allowed, err := s.MayBind(r.Reader, r.GetUserInfo(), r.Cluster, reference)
	if err != nil {
		return err
	}
	refusal := "unable to create APIBinding: no permission to bind to export " + cmp.Or(reference.Path, string(r.Cluster)) + ":" + reference.Name
	if !allowed {
		return r.Forbid("%s", refusal)
	}
	if r.New.Labels[exportLabel] != exportDigest(provider, reference.Name) {
		return s.movedError(r.New)
	}
	if reference.Path == "" || reference.Path == string(logical.Root) {
		return nil // such a binding may wait for its export
	}
	export, err := s.Export(r.Reader, provider, reference.Name)
	if err == nil && export == nil {
		return r.Forbid("%s: that workspace has no such export", refusal)
	}
	return err
}

// MayBind checks the verb bind. A missing workspace is refused like a forbidden one; the cause goes to the log and the audit event.
func (s *Sharing) MayBind(r *store.Reader, who user.Info, here logical.ID, reference apis.ExportReference) (provider logical.ID, allowed bool, err error) {
	info, err := s.env.Clusters.Find(r, here, reference.Path)
	if err != nil {
		return "", false, err
	}
	if info == nil {
		noteRefusal(r.Context(), reference, "the workspace does not exist")
		return "", false, nil
	}
	allowed, err = s.env.Granted(r.Context(), info.ID, authorizer.AttributesRecord{
		User: who, Verb: "bind", ResourceRequest: true, Name: reference.Name,
		APIGroup: apis.SchemeGroupVersion.Group, APIVersion: apis.SchemeGroupVersion.Version, Resource: s.Exports.Resource.Name,
	})
	if err == nil && !allowed {
		noteRefusal(r.Context(), reference, "no role in its workspace grants the verb bind")
	}
	return info.ID, allowed, err
}

func noteRefusal(ctx context.Context, reference apis.ExportReference, cause string) {
	audit.AddAuditAnnotation(ctx, "apis.kcp.io/bind-refusal", cause)
	klog.V(2).InfoS("Refused to bind an export", "path", reference.Path, "export", reference.Name, "cause", cause)
}

func (s *Sharing) movedError(binding *apis.APIBinding) error {
	return apierrors.NewConflict(s.Bindings.Resource.GroupResource(), binding.Name, errors.New("the export's workspace has just been replaced: try again"))
}

// NewBinding returns a binding for the server itself to create, to an export in the workspace provider.
func NewBinding(name string, provider logical.ID, reference apis.ExportReference) *apis.APIBinding {
	binding := &apis.APIBinding{Spec: apis.APIBindingSpec{Reference: apis.BindingReference{Export: reference}}}
	binding.Name = name
	object.Label(binding, exportLabel, exportDigest(provider, reference.Name))
	return binding
}
