package tenancy

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const homeName = "~"

// Home returns the user's home as a Workspace, though none is stored. It creates the home if the user may have one.
func (t *Tree) Home(ctx context.Context, who user.Info) (*tenancy.Workspace, error) {
	create := authorizer.AttributesRecord{
		User: who, Verb: "create", ResourceRequest: true, Name: homeName,
		APIGroup: tenancy.SchemeGroupVersion.Group, APIVersion: tenancy.SchemeGroupVersion.Version, Resource: t.workspaces.Resource.Name,
	}
	refusal := apiserver.Refuse(create, "workspace access not permitted")
	// The names of service accounts and of scoped users mean something only in their own workspace.
	if strings.HasPrefix(who.GetName(), serviceaccount.ServiceAccountUsernamePrefix) || len(who.GetExtra()[userinfo.ScopesExtra]) > 0 {
		return nil, refusal
	}
	id, db := logicalcluster.HomeID(who.GetName()), t.env.Objects.DB
	lc, err := t.logicalCluster(db.Read(ctx), id)
	if err != nil {
		return nil, err
	}
	if lc == nil {
		if allowed, err := t.env.Granted(ctx, logicalcluster.Root, create); err != nil {
			return nil, err
		} else if !allowed {
			return nil, refusal
		}
		if _, err := db.Update(ctx, func(tx *kv.Tx) error { return t.createHome(tx, id, who) }); err != nil {
			return nil, err
		}
		if lc, err = t.logicalCluster(db.Read(ctx), id); err != nil {
			return nil, err
		}
	}
	switch {
	case lc == nil || lc.Status.Phase == core.PhaseInitializing:
		return nil, apierrors.NewTooManyRequests("the home workspace is still being initialized", 1)
	case lc.Spec.CreatedBy == nil || lc.Spec.CreatedBy.Username != who.GetName():
		return nil, refusal
	}
	return &tenancy.Workspace{
		TypeMeta: metav1.TypeMeta{APIVersion: tenancy.SchemeGroupVersion.String(), Kind: "Workspace"},
		ObjectMeta: metav1.ObjectMeta{
			Name: lc.Name, CreationTimestamp: lc.CreationTimestamp, Annotations: map[string]string{
				core.ClusterAnnotation: string(logicalcluster.Root),
			},
		},
		Spec:   tenancy.WorkspaceSpec{Cluster: string(id), URL: lc.Status.URL},
		Status: tenancy.WorkspaceStatus{Phase: lc.Status.Phase, Conditions: lc.Status.Conditions},
	}, nil
}

func (t *Tree) createHome(tx *kv.Tx, id logicalcluster.ID, who user.Info) error {
	if existing, err := tx.Get(t.clusters.Key(id)); err != nil || existing != nil {
		return err
	}
	root, err := t.clusters.Get(tx.WithoutPreconditions(), logicalcluster.Root)
	if err != nil {
		return err
	}
	types, err := t.resolve(tx.WithoutPreconditions(), root, inRoot(homeType), anyone)
	if cause, ok := errors.AsType[typeError](err); ok {
		return apierrors.NewForbidden(t.workspaces.Resource.GroupResource(), homeName,
			fmt.Errorf("home workspaces cannot be made: %w", cause))
	} else if err != nil {
		return err
	}
	tx.Grows()
	return t.create(tx, id, t.newLogicalCluster(logicalcluster.HomePath(who.GetName()), types, userInfo(who)))
}
