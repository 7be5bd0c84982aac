package apiexport

import (
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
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

func (s *Kinds) installBindings() {
	s.rebinding = s.deps.Jobs.Register("binding", func(job *jobs.Job) error {
		return job.Update(func(tx *kv.Tx) error { return s.catchUp(tx, logicalcluster.ID(job.Args[0]), job.Args[1]) })
	})
	s.unbinding = s.deps.Jobs.Register("unbind", s.unbind)
	kinds.SetStorageHooks(s.deps.Registry, s.Bindings, object.Hooks[apis.APIBinding]{
		GracefulDelete: true, OnWrite: s.onBindingWrite, OnTerminate: s.onBindingTerminate, OnDelete: s.onBindingDelete,
	})
	kinds.SetAdmissionHooks(s.deps.Registry, s.Bindings, admissionchain.Hooks[apis.APIBinding]{
		Version: apis.SchemeGroupVersion.Version, Mutate: s.completeBinding,
		Validate: admissionchain.All(s.admitBinding, s.admitNewAnswers),
		HasPath:  true,
		Replaced: []string{exportLabel, identityAnnotation, extraDomain}, Finalizers: []string{bindingFinalizer},
	})
}

// NewBinding returns a binding for the server itself to create, to an export in the workspace provider.
func NewBinding(name string, provider logicalcluster.ID, reference apis.ExportReference) *apis.APIBinding {
	binding := &apis.APIBinding{Spec: apis.APIBindingSpec{Reference: apis.BindingReference{Export: reference}}}
	binding.Name = name
	object.Label(binding, exportLabel, exportDigest(provider, reference.Name))
	return binding
}
