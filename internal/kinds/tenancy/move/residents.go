package move

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var residentsMethod = rpc.Method[logicalcluster.ID, migrationv1alpha1.Residents]{Name: "residents"}

// Actions has the list that a drain works through.
func (m *Mover) Actions() []apiserver.Action {
	return []apiserver.Action{{Method: http.MethodGet, Path: migrationv1alpha1.ResidentsPath, Serve: apiserver.JSON(m.listResidents)}}
}

func (m *Mover) listResidents(call apiserver.Call) (none migrationv1alpha1.Residents, _ error) {
	shard, shards := call.Query.Get("shard"), core.SchemeGroupVersion.WithResource("shards").GroupResource()
	if call.Cluster != logicalcluster.Root || !workspace.IsAdmin(call.User) {
		return none, apierrors.NewForbidden(shards, "", errors.New("only the server's admins can list a shard's workspaces, in root"))
	}
	if shard != m.deps.Peers.Self.Name && !slices.Contains(m.deps.Peers.MemberList().Present(), shard) {
		return none, apierrors.NewNotFound(shards, shard)
	}
	return callOrAnswer(call.Context(), m.deps.Peers, shard, residentsMethod, logicalcluster.ID(call.Query.Get("continue")),
		m.answerResidents)
}

// answerResidents leaves out the root workspace, which cannot move.
func (m *Mover) answerResidents(ctx context.Context, _ joinfile.ID, after logicalcluster.ID) (found migrationv1alpha1.Residents, _ error) {
	options := kv.PageOptions{Limit: 500}
	if after != "" {
		options.From = m.deps.Clusters.Key(after) + "\x00"
	}
	page, err := m.local(ctx).Page(directory.Resource.All(), options)
	if err != nil {
		return found, err
	}
	for _, entry := range page.Entries {
		id := object.RefOf(entry.Key).Cluster
		if page.More {
			found.Continue = string(id)
		}
		if id == logicalcluster.Root || id.IsSystem() || !m.deps.Placement.Owns(id) {
			continue
		}
		lc, err := m.deps.Clusters.Store.Decode(ctx, &entry)
		if err != nil {
			return found, err
		}
		owner := cmp.Or(lc.Spec.Owner, &core.LogicalClusterOwner{})
		found.Items = append(found.Items, migrationv1alpha1.Resident{
			ID: string(id), Path: lc.Annotations[core.PathAnnotation], Parent: owner.Cluster, Name: owner.Name,
		})
	}
	return found, nil
}
