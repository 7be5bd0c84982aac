package directory

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// rootShard returns the directory of a root shard with that member list, whose store has these path keys.
func rootShard(t *testing.T, memberList string, keys map[logicalcluster.Path]logicalcluster.ID) (*Directory, *kv.Reader) {
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	identity := &joinfile.Identity{File: &joinfile.File{ID: joinfile.Root}}
	peers := rpc.New(func() *joinfile.Identity { return identity }, rpc.NoRefresh)
	members, err := rpc.ParseMemberList([]byte(memberList))
	kit.Must(t, err)
	peers.SetMemberList(members)
	owners, objects := placement.NewTable(peers), &object.Store{DB: db}
	kit.Must(t, objects.Freeze(object.Pipeline{}))
	d := NewDirectory(objects, peers, owners)
	for path, id := range keys {
		_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Put(PathKey(path), []byte(id))
			if !owners.Owns(id) {
				return nil
			}
			meta := metav1.ObjectMeta{Name: core.LogicalClusterName, Annotations: map[string]string{core.PathAnnotation: string(path)}}
			return d.Store.Put(tx, id, &core.LogicalCluster{ObjectMeta: meta})
		})
		kit.Must(t, err)
	}
	return d, db.Read(t.Context())
}

func from(id logicalcluster.ID, rest string) logicalcluster.Path {
	return logicalcluster.Path(id).Join(rest)
}

func TestAShardFollowsAPathAsFarAsItsKeysGo(t *testing.T) {
	org, shop, back := logicalcluster.NewID("root"), logicalcluster.NewID("root"), logicalcluster.NewID("root")
	away, other, missing := logicalcluster.NewID("east"), logicalcluster.NewID("east"), logicalcluster.NewID("root")
	d, r := rootShard(t, `{"shards":{"east":"https://east.invalid"}}`, map[logicalcluster.Path]logicalcluster.ID{
		"root:org": org, "root:org:shop": shop, "root:org:away": away, "root:org:away:back": back,
	})
	nowhere := Step{ID: logicalcluster.Unknown}
	for path, want := range map[logicalcluster.Path]Step{
		"root":                       {ID: logicalcluster.Root},
		"root:org:shop":              {ID: shop},
		"root:nothing":               nowhere,
		"root:org:nothing:below":     nowhere,
		"root:org:away":              {ID: away},
		"root:org:away:a:b":          {ID: away, Rest: "a:b"},
		"root:org:away:back":         {ID: back},
		"root:org:away:back:nothing": nowhere,
		logicalcluster.Path(missing): {ID: missing},
		from(missing, "shop"):        nowhere,
		from(org, "shop"):            {ID: shop},
		from(org, "away:a"):          {ID: away, Rest: "a"},
		from(other, "a"):             {ID: other, Rest: "a"},
	} {
		got, err := d.Follow(r, path)
		if err != nil || got != want {
			t.Errorf("%s leads to %+v, %v; want %+v", path, got, err, want)
		}
	}
}

func TestALoneShardResolvesAnyText(t *testing.T) {
	org, shop := logicalcluster.NewID("root"), logicalcluster.NewID("root")
	d, r := rootShard(t, "", map[logicalcluster.Path]logicalcluster.ID{"root:org": org, "root:org:shop": shop})
	for path, want := range map[logicalcluster.Path]logicalcluster.ID{
		"root:org":           org,
		from(org, "shop"):    shop,
		"root:org:shop:more": logicalcluster.Unknown,
		"root:org:":          logicalcluster.Unknown,
		"root::org":          logicalcluster.Unknown,
		"root:org/shop":      logicalcluster.Unknown,
	} {
		got, err := d.Resolve(r, path)
		if err != nil || got != want {
			t.Errorf("%q resolves to %q, %v; want %q", path, got, err, want)
		}
	}
}
