package initialcontent

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/equality"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// bindDefaults makes sure of the default bindings of the types, as far as one
// transaction can. With reset, those that exist accept what their exports now claim.
func (p *Populator) bindDefaults(tx *kv.Tx, id logicalcluster.ID, types workspacetype.Lineage, left *pendingWork, reset bool) error {
	// A base and the type that extends it may name one export, and in different words.
	seen := map[kv.Key]bool{}
	for _, found := range types {
		for _, entry := range found.Spec.DefaultAPIBindings {
			reference := found.ExportOf(entry)
			provider, err := p.deps.Clusters.Find(tx.WithoutPreconditions(), id, reference.Path)
			if err != nil {
				return err
			}
			if provider == nil {
				left.blocked(directory.PathKey(logicalcluster.Path(reference.Path)),
					"the APIExport %s:%s does not exist", reference.Path, reference.Name)
				continue
			}
			if key := p.deps.APIs.Exports.Key(provider.ID, "", reference.Name); !seen[key] {
				seen[key] = true
				if err := p.bindDefault(tx, id, provider.ID, reference, left, reset); err != nil || left.more {
					return err
				}
			}
		}
	}
	return nil
}

func (p *Populator) bindDefault(
	tx *kv.Tx, id, provider logicalcluster.ID, reference apis.ExportReference, left *pendingWork, reset bool,
) error {
	wanted := apiexport.NewBinding(id.DefaultBindingName(logicalcluster.Path(reference.Path), reference.Name), provider, reference)
	key := p.deps.APIs.Bindings.Key(id, "", wanted.Name)
	// There may be more bindings than a transaction can have preconditions, and only the one that it writes matters.
	binding, err := p.deps.APIs.Bindings.Get(tx.WithoutPreconditions(), id, "", wanted.Name)
	if err != nil {
		return err
	}
	export, err := p.deps.APIs.Export(tx.WithoutPreconditions(), provider, reference.Name)
	switch {
	case err != nil:
		return err
	case binding != nil && (!reset || export == nil || !apiexport.Binds(binding, provider, export) || acceptsAll(binding, export)):
	case export == nil:
		left.blocked(p.deps.APIs.Exports.Key(provider, "", reference.Name),
			"the APIExport %s:%s does not exist", reference.Path, reference.Name)
		return nil
	case !tx.Admits(key):
		left.more = true
		return nil
	default:
		wanted.Spec.PermissionClaims = acceptAll(export)
		object.KeepAnnotations(export, wanted, versions.SelectorsAnnotation)
		if binding != nil {
			err = p.deps.APIs.Bindings.Edit(tx, id, "", wanted.Name, func(existing *apis.APIBinding) error {
				existing.Spec.PermissionClaims = wanted.Spec.PermissionClaims
				object.KeepAnnotations(export, existing, versions.SelectorsAnnotation)
				return nil
			})
		}
		err = cmp.Or(err, p.deps.APIs.Bindings.Ensure(tx, id, wanted))
		if err != nil {
			return err
		}
		if binding, err = p.deps.APIs.Bindings.Get(&tx.Reader, id, "", wanted.Name); err != nil {
			return err
		}
	}
	if !binding.Status.Conditions.IsTrue(apiexport.InitialBindingCompleted) {
		left.blocked(key, "the APIBinding %s is not bound yet: %s", binding.Name, whyUnbound(binding))
	}
	return nil
}

func whyUnbound(binding *apis.APIBinding) string {
	if cause := binding.Status.Conditions.Get(apiexport.InitialBindingCompleted); cause != nil {
		return cause.Message
	}
	return "its status is empty"
}

// acceptAll answers an export's claims on behalf of the type's author.
func acceptAll(export *apis.APIExport) (accepted []apis.AcceptablePermissionClaim) {
	for _, claim := range export.Spec.PermissionClaims {
		selector := apis.PermissionClaimSelector{MatchAll: true}
		if claim.DefaultSelector != nil {
			selector = *claim.DefaultSelector
		}
		claim.DefaultSelector = nil
		accepted = append(accepted, apis.AcceptablePermissionClaim{
			ScopedPermissionClaim: apis.ScopedPermissionClaim{PermissionClaim: claim, Selector: selector}, State: apis.ClaimAccepted,
		})
	}
	return accepted
}

func acceptsAll(binding *apis.APIBinding, export *apis.APIExport) bool {
	wanted := apis.APIBinding{ObjectMeta: export.ObjectMeta, Spec: apis.APIBindingSpec{PermissionClaims: acceptAll(export)}}
	return sameAnswers(binding, &wanted)
}

func sameAnswers(a, b *apis.APIBinding) bool {
	return equality.Semantic.DeepEqual(a.Spec.PermissionClaims, b.Spec.PermissionClaims) &&
		a.Annotations[versions.SelectorsAnnotation] == b.Annotations[versions.SelectorsAnnotation]
}
