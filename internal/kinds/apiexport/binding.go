package apiexport

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	bindingFinalizer = "apis.kcp.io/apibinding-finalizer"
	// exportLabel is a digest of the export's id and name.
	exportLabel = apis.ExportLabel
	// identityAnnotation holds the identity that a binding has pinned.
	identityAnnotation = "internal.apis.kcp.io/identity"
)

func exportDigest(id logicalcluster.ID, name string) string {
	return logicalcluster.Digest(string(id) + ":" + name)
}

// pinOf returns the export that a stored binding points at. Its identity is empty until that export has one.
func pinOf(binding *apis.APIBinding) exportRef {
	return exportRef{
		binding.Annotations[identityAnnotation], logicalcluster.ID(binding.Status.APIExportClusterName), binding.Spec.Reference.Export.Name,
	}
}

// Binds reports whether a stored binding points at this very export, of the workspace provider.
func Binds(binding *apis.APIBinding, provider logicalcluster.ID, export *apis.APIExport) bool {
	return pinOf(binding) == exportRef{export.Status.IdentityHash, provider, export.Name}
}

// bindingState is what requests need of a binding.
type bindingState struct {
	pin         exportRef
	terminating bool
	grants      []Grant
	// digest is that of the export, as in exportLabel.
	digest string
}

func (s *Sharing) installBindings() {
	s.pins = object.Projection(s.Bindings, func(binding *apis.APIBinding) (*bindingState, error) {
		if binding == nil {
			return nil, nil
		}
		return &bindingState{pinOf(binding), object.Terminating(binding), s.grantsOf(binding), binding.Labels[exportLabel]}, nil
	})
	s.rebinding = s.env.Jobs.Register("binding", func(job *jobs.Job) error {
		return job.Update(func(tx *kv.Tx) error { return s.catchUp(tx, logicalcluster.ID(job.Args[0]), job.Args[1]) })
	})
	s.unbinding = s.env.Jobs.Register("unbind", s.unbind)
	s.env.Catalog.Bindings = s
	s.Bindings.SetRules(object.Hooks[apis.APIBinding]{
		GracefulDelete: true, OnWrite: s.onBindingWrite, OnTerminate: s.onBindingMark, OnDelete: s.onBindingDelete,
	})
	admissionchain.SetHooks(s.env.Admission, s.Bindings, admissionchain.Hooks[apis.APIBinding]{
		Version: apis.SchemeGroupVersion.Version, Mutate: s.completeBinding, Validate: s.admitBinding, HasPath: true,
		Replaced: []string{exportLabel, identityAnnotation, extraDomain}, Finalizers: []string{bindingFinalizer},
	})
}

// Entry implements catalog.Source.
func (s *Sharing) Entry(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource, owner directory.Owner) (*catalog.Entry, error) {
	key := s.Bindings.Key(id, "", owner.Binding)
	binding, err := s.pins.Get(r, key)
	if err != nil || binding == nil {
		return nil, err
	}
	record, err := s.records.Get(r, binding.pin.key())
	if err != nil {
		return nil, err
	}
	if record == nil || record.entries[resource] == nil {
		return nil, s.explainMissingOffer(r, key, resource)
	}
	entry := *record.entries[resource]
	entry.Owner, entry.Terminating, entry.Sources = owner, binding.terminating, []kv.Range{entry.Sources[0], key}
	return &entry, nil
}

// explainMissingOffer returns nil if the binding has just gone, and its record with it. Anything else is damage.
func (s *Sharing) explainMissingOffer(r *kv.Reader, binding kv.Key, resource schema.GroupResource) error {
	if entry, err := r.WithoutPreconditions().Get(binding); err != nil || entry == nil {
		return err
	}
	return fmt.Errorf("the schema of the bound resource %s is missing from the store", resource)
}

// Reconsider implements catalog.Source.
func (s *Sharing) Reconsider(tx *kv.Tx, id logicalcluster.ID, name string) error {
	return s.Bindings.Refresh(tx, id, "", name)
}

// NewBinding returns a binding for the server itself to create, to an export in the workspace provider.
func NewBinding(name string, provider logicalcluster.ID, reference apis.ExportReference) *apis.APIBinding {
	binding := &apis.APIBinding{Spec: apis.APIBindingSpec{Reference: apis.BindingReference{Export: reference}}}
	binding.Name = name
	object.Label(binding, exportLabel, exportDigest(provider, reference.Name))
	return binding
}
