package root

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Protect is the admission plugin that keeps the objects on which the tree
// stands from being deleted, or from getting an owner and so being collected.
func (w *Workspace) Protect(a *admissionchain.Write) error {
	if a.GetOperation() != admission.Update && a.GetOperation() != admission.Delete {
		return nil
	}
	target := a.Target
	old, isObject := a.GetOldObject().(metav1.Object)
	next, updated := a.GetObject().(metav1.Object)
	if target.Cluster != logicalcluster.Root || !isObject || (updated && len(next.GetOwnerReferences()) == 0) {
		return nil
	}
	essential, err := w.isEssential(a.Reader, target.Resource.Ref(logicalcluster.Root, old.GetNamespace(), old.GetName()))
	if essential {
		return admission.NewForbidden(a, errors.New("every workspace depends on it: it cannot be deleted or owned"))
	}
	return err
}

func (w *Workspace) isEssential(r *kv.Reader, ref object.Ref) (bool, error) {
	switch ref.Resource {
	case w.deps.Shards.Store.Resource:
		return ref.Name == joinfile.Root.Name, nil
	case w.deps.Types.Store.Resource:
		return ref.Name == workspacetype.Universal || ref.Name == workspacetype.Root, nil
	case w.deps.Core.Namespaces.Resource:
		return ref.Name == apiexport.IdentityNamespace, nil
	case w.deps.Core.Secrets.Resource:
		return ref.Namespace == apiexport.IdentityNamespace && apiexport.IsRootExport(ref.Cluster, ref.Name), nil
	case w.deps.APIs.Exports.Resource, w.deps.APIs.Bindings.Resource:
		return apiexport.IsRootExport(ref.Cluster, ref.Name), nil
	case w.deps.APIs.Schemas.Resource:
		for _, wanted := range rootExports {
			export, err := w.deps.APIs.Export(r, logicalcluster.Root, wanted.name)
			if err != nil ||
				slices.ContainsFunc(export.Spec.Resources, func(listed apis.ResourceSchema) bool { return listed.Schema == ref.Name }) {
				return err == nil, err
			}
		}
	}
	return false, nil
}
