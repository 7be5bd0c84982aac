package crd

import (
	"fmt"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// refuseTakenName refuses a CRD that could never be served, because a binding or a built-in kind has its resource.
func (d *definitions) refuseTakenName(r *kv.Reader, id logicalcluster.ID, crd *definition) error {
	holder, err := d.deps.Catalog.Lookup(r, id, resourceOf(crd))
	switch {
	case err != nil:
		return err
	case id.IsSystem():
		err = fmt.Errorf("%s holds only built-in kinds", id)
	case holder == nil || holder.Owner.CRD:
		return nil
	case holder.Owner.Binding != "":
		err = fmt.Errorf("cannot create because resource is bound by APIBinding %q", holder.Owner.Binding)
	default:
		err = fmt.Errorf("cannot create because %s is built in", resourceOf(crd))
	}
	return apierrors.NewForbidden(d.table.Resource.GroupResource(), crd.Name, err)
}

// onWrite settles the names, so that the answer to a create already says Established.
func (d *definitions) onWrite(tx *kv.Tx, id logicalcluster.ID, old, next *definition) error {
	if old == nil {
		if err := d.refuseTakenName(&tx.Reader, id, next); err != nil {
			return err
		}
	}
	if object.Terminating(next) {
		return nil
	}
	var conflicts []catalog.Conflict
	if !equality.Semantic.DeepEqual(next.Spec.Names, next.Status.AcceptedNames) {
		var err error
		if conflicts, err = d.acceptNames(tx, id, next); err != nil {
			return err
		}
	}
	d.deps.Catalog.SetWaiting(tx, id, catalog.CRD, next.Name, hasConflict(old), len(conflicts) > 0)

	if len(conflicts) == 0 {
		setCondition(next, apiextensionsv1.NamesAccepted, apiextensionsv1.ConditionTrue, "NoConflicts", "no conflicts found")
	} else {
		last := conflicts[len(conflicts)-1]
		setCondition(next, apiextensionsv1.NamesAccepted, apiextensionsv1.ConditionFalse,
			last.Field+"Conflict", fmt.Sprintf("%q is already in use", last.Name))
	}
	if established(next) {
		setCondition(next, apiextensionsv1.Established, apiextensionsv1.ConditionTrue,
			"InitialNamesAccepted", "the initial names have been accepted")
	} else {
		setCondition(next, apiextensionsv1.Established, apiextensionsv1.ConditionFalse, "NotAccepted", "not all names are accepted")
	}
	reportApproval(next)
	return d.startMigration(tx, id, old, next)
}

// acceptNames gives the definition all the names that it asks for, or leaves it with those it had.
func (d *definitions) acceptNames(tx *kv.Tx, id logicalcluster.ID, crd *definition) ([]catalog.Conflict, error) {
	entries, err := d.deps.Catalog.List(&tx.Reader, id)
	if err != nil {
		return nil, err
	}
	if conflicts := catalog.Conflicts(entries, owner, crd.Spec.Group, crd.Spec.Names); len(conflicts) > 0 {
		return conflicts, nil
	}
	renamed := established(crd)
	crd.Status.AcceptedNames = crd.Spec.Names
	if renamed {
		return nil, d.deps.Catalog.Renamed(tx, id)
	}
	return nil, d.deps.Catalog.Claim(tx, id, owner, resourceOf(crd))
}

func established(crd *definition) bool { return crd.Status.AcceptedNames.Plural != "" }

// hasConflict relies on the names, not on a condition, which clients can write.
func hasConflict(crd *definition) bool {
	return crd != nil && !equality.Semantic.DeepEqual(crd.Spec.Names, crd.Status.AcceptedNames)
}

func reportApproval(crd *definition) {
	if !apihelpers.IsProtectedCommunityGroup(crd.Spec.Group) {
		return
	}
	const kind = apiextensionsv1.KubernetesAPIApprovalPolicyConformant
	annotation := crd.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation]
	if state, _ := apihelpers.GetAPIApprovalState(crd.Annotations); state == apihelpers.APIApproved {
		setCondition(crd, kind, apiextensionsv1.ConditionTrue, "ApprovedAnnotation", "approved in "+annotation)
	} else {
		setCondition(crd, kind, apiextensionsv1.ConditionFalse, "UnapprovedAnnotation", fmt.Sprintf("not approved: %q", annotation))
	}
}

func setCondition(
	crd *definition, kind apiextensionsv1.CustomResourceDefinitionConditionType,
	status apiextensionsv1.ConditionStatus, reason, message string,
) {
	upstream := &apiextensionsv1.CustomResourceDefinition{Status: crd.Status}
	apihelpers.SetCRDCondition(upstream, apiextensionsv1.CustomResourceDefinitionCondition{
		Type: kind, Status: status, Reason: reason, Message: message,
	})
	crd.Status = upstream.Status
}

func content(id logicalcluster.ID, crd *definition) []kv.Prefix {
	return []kv.Prefix{object.Local(crd.Spec.Group, crd.Spec.Names.Plural).In(id, "")}
}

func (d *definitions) onTerminate(tx *kv.Tx, id logicalcluster.ID, crd *definition) error {
	d.deps.Catalog.SetWaiting(tx, id, catalog.CRD, crd.Name, true, false)
	info, err := d.deps.Clusters.Get(&tx.Reader, id)
	if err != nil {
		return err
	}
	if info != nil && info.Phase == core.PhaseDeleting {
		if empty, err := tx.Empty(content(id, crd)...); err != nil || empty {
			return err
		}
	}
	holdForCleanup(crd)
	d.emptying.Add(tx, string(id), crd.Name)
	return nil
}

func holdForCleanup(crd *definition) {
	object.AddFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer)
	setCondition(crd, apiextensionsv1.Terminating, apiextensionsv1.ConditionTrue, "InstanceDeletionPending",
		"CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon")
}

func (d *definitions) empty(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	crd, err := d.table.Get(job.Reader, id, "", name)
	if err != nil || crd == nil {
		return err
	}
	empty, held, err := gc.DeleteContents(job, d.deps.Objects, content(id, crd))
	if err != nil || (!empty && held == nil) {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		return d.table.Edit(tx, id, "", name, func(crd *definition) error {
			if !empty {
				setCondition(crd, apiextensionsv1.Terminating, apiextensionsv1.ConditionTrue,
					"InstanceDeletionInProgress", held.Message("API"))
				return nil
			}
			setCondition(crd, apiextensionsv1.Terminating, apiextensionsv1.ConditionFalse,
				"InstanceDeletionCompleted", "removed all instances")
			object.RemoveFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer)
			return job.Finish(tx)
		})
	})
}

func (d *definitions) onDelete(tx *kv.Tx, id logicalcluster.ID, crd *definition) error {
	if err := gc.RequireEmpty(tx, d.table.Resource.Ref(id, "", crd.Name), content(id, crd)); err != nil {
		return err
	}
	tx.Delete(d.emptying.Key(string(id), crd.Name))
	tx.Delete(d.migrating.Key(string(id), crd.Name))
	if !established(crd) {
		return nil
	}
	return d.deps.Catalog.Release(tx, id, resourceOf(crd))
}
