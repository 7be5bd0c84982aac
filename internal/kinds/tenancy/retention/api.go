package retention

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// findMethod takes a parent, and perhaps a name, an id and a stamp.
var findMethod = rpc.Method[[]string, []*record]{Name: "find-deleted"}

func (k *Retention) answerFind(ctx context.Context, _ joinfile.ID, wanted []string) ([]*record, error) {
	all, err := listRecords(k.deps.Objects.DB.Read(ctx), records.In(wanted...))
	for _, one := range all {
		one.Expires = one.time().Add(k.deps.For)
		if len(wanted) == 1 {
			one.Workspace = nil // a list does not need it
		}
	}
	return all, err
}

func (k *Retention) findOn(ctx context.Context, shard string, wanted ...string) ([]*record, error) {
	if shard == k.deps.Peers.Self.Name {
		return k.answerFind(ctx, k.deps.Peers.Self, wanted)
	}
	return findMethod.Call(ctx, k.deps.Peers, shard, wanted)
}

// located is a record with its shard.
type located struct {
	*record
	shard string
}

// find asks all shards, and returns the newest first. It fails if one is down, which may have a newer one.
func (k *Retention) find(ctx context.Context, wanted ...string) (all []located, _ error) {
	shards := k.deps.Peers.MemberList().Present()
	answers := make([][]*record, len(shards))
	var group errgroup.Group
	for i, shard := range shards {
		group.Go(func() (err error) {
			answers[i], err = k.findOn(ctx, shard, wanted...)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, answer := range answers {
		for _, one := range answer {
			all = append(all, located{one, shards[i]})
		}
	}
	slices.SortFunc(all, func(a, b located) int { return cmp.Compare(b.Stamp, a.Stamp) })
	return all, nil
}

// Actions are what a parent's admin can do. They take the rights on Workspaces that doing the same by hand would.
func (k *Retention) Actions() []apiserver.Action {
	rights := func(verbs ...string) func(url.Values) []authorizer.AttributesRecord {
		return func(query url.Values) (needed []authorizer.AttributesRecord) {
			for _, verb := range verbs {
				needed = append(needed, workspace.Right(verb, query.Get("name")))
			}
			return needed
		}
	}
	return []apiserver.Action{
		{Method: http.MethodGet, Path: snapshotv1alpha1.DeletedPath, Rights: rights("list"), Serve: apiserver.JSON(k.list)},
		{Method: http.MethodPost, Path: snapshotv1alpha1.DeletedPath, Rights: rights("create", "delete"),
			Serve: apiserver.JSON(k.bringBack)},
		{Method: http.MethodDelete, Path: snapshotv1alpha1.DeletedPath, Rights: rights("delete"), Serve: apiserver.JSON(k.forget)},
	}
}

func (k *Retention) list(call apiserver.Call) (snapshotv1alpha1.DeletedList, error) {
	wanted := []string{string(call.Cluster)}
	if name := call.Query.Get("name"); name != "" {
		wanted = append(wanted, name)
	}
	all, err := k.find(call.Context(), wanted...)
	list := snapshotv1alpha1.DeletedList{Items: []snapshotv1alpha1.Deleted{}}
	for _, one := range all {
		if one.State == kept || one.State == keeping {
			list.Items = append(list.Items, one.describe())
		}
	}
	return list, err
}

func (r *record) describe() snapshotv1alpha1.Deleted {
	return snapshotv1alpha1.Deleted{
		Name: r.Name, ID: string(r.ID), Objects: r.Objects,
		Deleted: r.time().UTC().Truncate(time.Second), Expires: r.Expires.UTC().Truncate(time.Second),
	}
}

// choose returns the newest with the call's name and, if it has one, id.
func (k *Retention) choose(call apiserver.Call, states ...state) (located, error) {
	name, id := call.Query.Get("name"), logicalcluster.ID(call.Query.Get("id"))
	if !logicalcluster.ValidName(name) {
		return located{}, apierrors.NewBadRequest(fmt.Sprintf("%.100q cannot name a workspace", name))
	}
	all, err := k.find(call.Context(), string(call.Cluster), name)
	if err != nil {
		return located{}, err
	}
	for _, one := range all {
		if (id == "" || one.ID == id) && slices.Contains(states, one.State) {
			return one, nil
		}
	}
	missing := apierrors.NewNotFound(k.deps.Workspaces.Resource.GroupResource(), name)
	missing.ErrStatus.Message = fmt.Sprintf("no deleted workspace named %q is kept here: it may have expired, or have been purged", name)
	return located{}, missing
}

func (k *Retention) bringBack(call apiserver.Call) (snapshotv1alpha1.Deleted, error) {
	chosen, err := k.choose(call, kept, keeping)
	if err != nil {
		return snapshotv1alpha1.Deleted{}, err
	}
	_, err = kv.Update(call.Reader, func(tx *kv.Tx) error {
		store := k.deps.Workspaces
		switch present, err := store.Get(&tx.Reader, call.Cluster, "", chosen.Name); {
		case err != nil:
			return err
		case present != nil && workspace.IDOf(present) == chosen.ID:
			return k.conflict(chosen.Name, "its deletion has not finished: its conditions say what that waits for")
		case present != nil:
			return k.conflict(chosen.Name, "another workspace has that name now, and must be deleted first")
		}
		if err := k.recreate(tx, chosen.record, ""); err != nil {
			return err
		}
		created, err := k.deps.Objects.Get(&tx.Reader, store.Resource.Ref(call.Cluster, "", chosen.Name))
		if err != nil {
			return err
		}
		return k.deps.CheckWrite(tx.Context(), nil, created)
	})
	return chosen.describe(), err
}

func (k *Retention) conflict(name, cause string) error {
	refusal := apierrors.NewAlreadyExists(k.deps.Workspaces.Resource.GroupResource(), name)
	refusal.ErrStatus.Message = fmt.Sprintf("cannot bring back %q: %s", name, cause)
	return refusal
}

func (k *Retention) forget(call apiserver.Call) (snapshotv1alpha1.Deleted, error) {
	chosen, err := k.choose(call, kept, keeping, purging)
	if err != nil {
		return snapshotv1alpha1.Deleted{}, err
	}
	return chosen.describe(), k.purgeTree(call.Context(), chosen)
}

// purgeTree starts with the children, which nothing else leads to.
func (k *Retention) purgeTree(ctx context.Context, top located) error {
	children, err := k.find(ctx, string(top.ID))
	for i := 0; err == nil && i < len(children); i++ {
		err = k.purgeTree(ctx, children[i])
	}
	if err != nil {
		return err
	}
	if top.shard == k.deps.Peers.Self.Name {
		return k.purge(k.deps.Objects.DB.Read(ctx), top.deletion)
	}
	_, err = purgeMethod.Call(ctx, k.deps.Peers, top.shard, top.deletion)
	return err
}
