package snapshotapi

import (
	"cmp"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// mostNeeds bounds the work of one check.
const mostNeeds = 1000

// check tells no more than trying each of them by hand would.
func (a *API) check(call apiserver.Call) (verdict snapshotv1alpha1.Verdict, _ error) {
	needs, err := decodeBody[snapshotv1alpha1.Needs](call)
	if err != nil {
		return verdict, err
	} else if len(needs.Types)+len(needs.Exports) > mostNeeds {
		return verdict, apierrors.NewBadRequest(fmt.Sprintf("a snapshot can need at most %d types and exports", mostNeeds))
	}
	r := call.WithConsistency(kv.Fresh)
	parent, err := a.deps.Clusters.Get(r, call.Cluster)
	if err != nil || parent == nil {
		return verdict, cmp.Or[error](err, &kv.MovingError{Cluster: string(call.Cluster)})
	}
	given := map[apis.ExportReference]bool{}
	for _, reference := range needs.Types {
		types, err := a.resolve(r, call, parent, reference)
		if missing, ok := errors.AsType[workspacetype.UnusableError](err); ok {
			verdict.Missing = append(verdict.Missing, missing.Error())
		} else if err != nil {
			return verdict, err
		}
		for _, found := range types {
			for _, entry := range found.Spec.DefaultAPIBindings {
				given[found.ExportOf(entry)] = true
			}
		}
	}
	for _, reference := range needs.Exports {
		identity, err := a.identityOf(r, call, reference, given[reference])
		if err != nil {
			return verdict, err
		}
		if verdict.Identities = append(verdict.Identities, identity); identity == "" {
			verdict.Missing = append(verdict.Missing,
				fmt.Sprintf("the APIExport %s:%s does not exist, or you may not bind it", reference.Path, reference.Name))
		}
	}
	return verdict, nil
}

func (a *API) resolve(
	r *kv.Reader, call apiserver.Call, parent *directory.Info, reference tenancy.WorkspaceTypeReference,
) (workspacetype.Lineage, error) {
	if reference.Name == "" {
		above, err := a.deps.Types.LineageOf(r, parent)
		if err != nil {
			return nil, err
		}
		reference = above.DefaultChild()
	}
	return a.deps.Types.Resolve(r, parent, reference, func(id workspacetype.ID) (bool, error) {
		return a.deps.Granted(r.Context(), id.Cluster, workspacetype.Attributes(call.User, "use", id.Name))
	})
}

// identityOf returns nothing for an export that the caller cannot have. One that a type gives takes no right.
func (a *API) identityOf(r *kv.Reader, call apiserver.Call, reference apis.ExportReference, given bool) (string, error) {
	if !given {
		if _, allowed, err := a.deps.Exports.MayBind(r, call.User, call.Cluster, reference); err != nil || !allowed {
			return "", err
		}
	}
	provider, err := a.deps.Clusters.Find(r, call.Cluster, reference.Path)
	if err != nil || provider == nil {
		return "", err
	}
	export, err := a.deps.Exports.Export(r, provider.ID, reference.Name)
	if err != nil || export == nil {
		return "", err
	}
	return export.Status.IdentityHash, nil
}
