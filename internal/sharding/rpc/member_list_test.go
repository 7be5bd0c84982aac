package rpc

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const twoShardsAndARemovedOne = `{"shards":{"west":"https://west","east":"https://east","gone":""}}`

func mustParse(t *testing.T, text string) *MemberList {
	t.Helper()
	list, err := ParseMemberList([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestAnIDBelongsToTheShardOfItsHintOrElseToTheRoot(t *testing.T) {
	list := mustParse(t, twoShardsAndARemovedOne)
	for id, want := range map[logicalcluster.ID]string{
		logicalcluster.NewID("east"):     "east",
		logicalcluster.NewID("gone"):     "gone",
		logicalcluster.NewID("root"):     "root",
		logicalcluster.NewID("unjoined"): "root",
		logicalcluster.Root:              "root",
		logicalcluster.SystemAdmin:       "root",
		// Only a generated id has a hint.
		logicalcluster.ID(logicalcluster.HintOf("east") + "-chosen"): "root",
	} {
		if got := list.Owner(id); got != want {
			t.Errorf("%s belongs to %q, want %q", id, got, want)
		}
	}
}

func TestARemovedShardIsKnownButNotPresent(t *testing.T) {
	list := mustParse(t, twoShardsAndARemovedOne)
	if got, want := list.Present(), []string{"root", "east", "west"}; !slices.Equal(got, want) {
		t.Errorf("%v are present, want %v", got, want)
	}
	for shard, want := range map[string]bool{"gone": true, "east": false, "root": false, "unjoined": false} {
		if list.Removed(shard) != want {
			t.Errorf("%s counts as removed: %t", shard, !want)
		}
	}
}

// withHintOf finds another name whose ids would start as a shard's do.
func withHintOf(shard string) string {
	hint := logicalcluster.HintOf(shard)
	for i := 0; ; i++ {
		name := "shard-" + strconv.Itoa(i)
		if logicalcluster.HintOf(name) == hint {
			return name
		}
	}
}

func TestANameWithATakenHintHasARival(t *testing.T) {
	list := mustParse(t, twoShardsAndARemovedOne)
	for shard, want := range map[string]string{
		"root": "", "east": "", "north": "",
		withHintOf("root"): "root", withHintOf("east"): "east", withHintOf("gone"): "gone",
	} {
		if got := list.Rival(shard); got != want {
			t.Errorf("the rival of %s is %q, want %q", shard, got, want)
		}
	}
}

// FuzzMemberList checks that a list can be edited, and means the same after the root shard has stored it again.
func FuzzMemberList(f *testing.F) {
	for _, seed := range []string{
		"", "null", "[", `{"shards":null,"stores":null}`, `{"shards":{"a":1}}`, twoShardsAndARemovedOne,
		`{"revoked":{"shard.a":"2030-01-01T00:00:00Z"},"admins":[{"replica":"r","hashes":{"kcp-admin":"00"}}],"later":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		list, err := ParseMemberList(text)
		if err != nil {
			return
		}
		list.Shards["new"], list.Stores["new"] = "https://new", "store"
		stored, err := json.Marshal(list)
		if err != nil {
			t.Fatal(err)
		}
		again := mustParse(t, string(stored))
		if !maps.Equal(again.Shards, list.Shards) || !maps.Equal(again.Stores, list.Stores) || !maps.Equal(again.Revoked, list.Revoked) {
			t.Errorf("%q comes back as %s", text, stored)
		}
		for shard := range again.Shards {
			owner := again.Owner(logicalcluster.NewID(shard))
			if logicalcluster.HintOf(owner) != logicalcluster.HintOf(shard) {
				t.Errorf("an id of the shard %q belongs to %q", shard, owner)
			}
		}
	})
}
