package placement

import (
	"context"
	"errors"
	"testing"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

var (
	east  = joinfile.ID{Role: joinfile.Shard, Name: "east"}
	proxy = joinfile.ID{Role: joinfile.Proxy, Name: "east"}
)

// member knows of the shards east and west. The root shard, if it is asked, also tells it of the shard late, or else fails.
func member(t *testing.T, self joinfile.ID, failure error) (_ Placement, refreshes *int) {
	identity, refreshes := &joinfile.Identity{File: &joinfile.File{ID: self}}, new(0)
	var peers *rpc.Peers
	learn := func(shards string) {
		list, err := rpc.ParseMemberList([]byte(`{"shards":{` + shards + `}}`))
		if err != nil {
			t.Fatal(err)
		}
		peers.SetMemberList(list)
	}
	const known = `"east":"https://east","west":"https://west"`
	peers = rpc.New(func() *joinfile.Identity { return identity }, func(context.Context) error {
		*refreshes++
		if failure == nil {
			learn(known + `,"late":"https://late"`)
		}
		return failure
	})
	learn(known)
	return NewTable(peers), refreshes
}

func TestEachMemberFindsTheOwner(t *testing.T) {
	for _, test := range []struct {
		self      joinfile.ID
		id        logicalcluster.ID
		owns      bool
		owner     string
		refreshes int
	}{
		{joinfile.Root, logicalcluster.Root, true, "root", 0},
		{joinfile.Root, logicalcluster.SystemAdmin, true, "root", 0},
		{joinfile.Root, logicalcluster.NewID("east"), false, "east", 0},
		{joinfile.Root, logicalcluster.NewID("unjoined"), true, "root", 0},
		{east, logicalcluster.NewID("east"), true, "east", 0},
		{east, logicalcluster.SystemAdmin, true, "east", 0},
		{east, logicalcluster.Wildcard, true, "east", 0},
		{east, logicalcluster.Unknown, true, "east", 0},
		{east, logicalcluster.Root, false, "root", 0},
		{east, logicalcluster.NewID("root"), false, "root", 0},
		{east, logicalcluster.NewID("west"), false, "west", 0},
		{east, logicalcluster.NewID("late"), false, "late", 1},
		{east, logicalcluster.NewID("unjoined"), false, "root", 1},
		{proxy, logicalcluster.NewID("east"), false, "east", 0},
		{proxy, logicalcluster.SystemAdmin, false, "root", 0},
	} {
		placement, refreshes := member(t, test.self, nil)
		owns := placement.Owns(test.id)
		owner, err := placement.Owner(t.Context(), test.id)
		if err != nil || owns != test.owns || owner != test.owner || *refreshes != test.refreshes {
			t.Errorf("got %t and %q after %d refreshes, with the error %v; want %+v", owns, owner, *refreshes, err, test)
		}
	}
}

func TestOnlyOwnerNeedsTheRootShard(t *testing.T) {
	down, id := errors.New("down"), logicalcluster.NewID("late")
	placement, refreshes := member(t, east, down)
	if owner := placement.KnownOwner(id); owner != "root" || *refreshes != 0 {
		t.Errorf("the known owner is %q, after %d refreshes", owner, *refreshes)
	}
	if _, err := placement.Owner(t.Context(), id); !errors.Is(err, down) {
		t.Errorf("a failed refresh gives the error %v", err)
	}
}
