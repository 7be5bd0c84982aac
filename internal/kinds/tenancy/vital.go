package tenancy

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// ProtectRootObjects is the admission plugin that keeps the objects on which the tree
// stands from being deleted, or from getting an owner and so being collected.
func (t *Tree) ProtectRootObjects(a *admissionchain.Write) error {
	if a.GetOperation() != admission.Update && a.GetOperation() != admission.Delete {
		return nil
	}
	target := a.Target
	old, isObject := a.GetOldObject().(metav1.Object)
	if next, updated := a.GetObject().(metav1.Object); target.Cluster != logicalcluster.Root ||
		!isObject || (updated && len(next.GetOwnerReferences()) == 0) {
		return nil
	}
	vital, err := t.isVital(a.Reader, target.Resource.Ref(logicalcluster.Root, old.GetNamespace(), old.GetName()))
	if vital {
		return admission.NewForbidden(a, errors.New("every workspace depends on it: it cannot be deleted or owned"))
	}
	return err
}

func (t *Tree) isVital(r *kv.Reader, ref object.Ref) (bool, error) {
	switch ref.Resource {
	case t.shards.Resource:
		return ref.Name == joinfile.Root.Name, nil
	case t.types.Resource:
		return ref.Name == universalType || ref.Name == rootType, nil
	case t.core.Namespaces.Resource:
		return ref.Name == apiexport.IdentityNamespace, nil
	case t.core.Secrets.Resource:
		return ref.Namespace == apiexport.IdentityNamespace && apiexport.IsRootExport(ref.Cluster, ref.Name), nil
	case t.sharing.Exports.Resource, t.sharing.Bindings.Resource:
		return apiexport.IsRootExport(ref.Cluster, ref.Name), nil
	case t.sharing.Schemas.Resource:
		for _, wanted := range rootExports {
			export, err := t.sharing.Export(r, logicalcluster.Root, wanted.name)
			if err != nil ||
				slices.ContainsFunc(export.Spec.Resources, func(offered apis.ResourceSchema) bool { return offered.Schema == ref.Name }) {
				return err == nil, err
			}
		}
	}
	return false, nil
}
