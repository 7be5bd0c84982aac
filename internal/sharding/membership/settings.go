package membership

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// AllowDifferentFlag names the settings that a server is meant to have otherwise.
const AllowDifferentFlag = "allow-different-settings"

// Settings describe the flags that must agree across an installation, and hold no secret. An empty value is a
// feature that is off, which a member may have beyond the root shard. A member leaves out what it gets from that shard.
// Members of different releases compare them, so the wording of a value never changes.
type Settings map[string]string

// Without returns a copy that lacks the names. "*" stands for all.
func (s Settings) Without(names []string) Settings {
	rest := maps.Clone(s)
	maps.DeleteFunc(rest, func(name, _ string) bool { return slices.Contains(names, name) || slices.Contains(names, "*") })
	return rest
}

// Differences returns the names of the settings in which s falls short of the root shard's.
func (s Settings) Differences(root Settings) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(name string) bool { return root[name] == "" || root[name] == s[name] })
}

// Contrast describes, for each of the names, the value here and the other one.
func (s Settings) Contrast(names []string, other Settings, where string) string {
	var parts []string
	for _, name := range names {
		parts = append(parts, fmt.Sprintf("%s is %s here, and %s %s", name, cmp.Or(s[name], "off"), cmp.Or(other[name], "off"), where))
	}
	return strings.Join(parts, "; ")
}

var settingsMethod = rpc.Method[struct{}, Settings]{Name: "settings", ForProxies: true}

// ServeSettings tells the members the root shard's.
func ServeSettings(peers *rpc.Peers, current func() Settings) {
	settingsMethod.Serve(peers, func(context.Context, joinfile.ID, struct{}) (Settings, error) { return current(), nil })
}

// RootSettings returns nil if the root shard does not tell: it is down, refuses the join file, or is of an earlier release.
// For a member that is about to join it waits for that shard.
func RootSettings(ctx context.Context, peers *rpc.Peers, file *joinfile.Identity, wait time.Duration) (root Settings, _ error) {
	ask := func(ctx context.Context) (err error) {
		root, err = settingsMethod.Call(ctx, peers, joinfile.Root.Name, struct{}{})
		if _, refused := errors.AsType[rpc.Refused](err); refused || wait == 0 {
			return nil
		}
		return err
	}
	err := FirstContact(ctx, file, wait, ask)
	return root, err
}

// RequireLike refuses a setting that is neither the root shard's nor the one that the member has last run with.
// So a change on the root shard locks no member out.
func (s Settings) RequireLike(root, former Settings) error {
	different := s.Differences(root)
	changed := slices.DeleteFunc(slices.Clone(different), func(name string) bool {
		value, known := former[name]
		return known && value == s[name]
	})
	if len(changed) > 0 {
		return fmt.Errorf("the settings are not the installation's: %s. "+
			"Give this member the root shard's, and make any change there first. "+
			"If the difference is meant, add --%s=%s", s.Contrast(changed, root, "on the root shard"),
			AllowDifferentFlag, strings.Join(changed, ","))
	}
	if len(different) > 0 {
		klog.InfoS("The root shard has other settings; give them to this member too",
			"differences", s.Contrast(different, root, "on the root shard"))
	}
	return nil
}

// settingsKey holds the Settings with which a shard has last started.
var settingsKey = kv.Meta.Key("settings")

// ReadSettings returns nil if none are stored.
func ReadSettings(r *kv.Reader) (former Settings, _ error) {
	entry, err := r.Get(settingsKey)
	if err != nil || entry == nil {
		return nil, err
	}
	if err := json.Unmarshal(entry.Value, &former); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", settingsKey, err)
	}
	return former, nil
}

// Save is the inverse of ReadSettings.
func (s Settings) Save(ctx context.Context, db *kv.DB) error {
	_, err := db.Update(ctx, func(tx *kv.Tx) error {
		if former, err := ReadSettings(&tx.Reader); err != nil || maps.Equal(former, s) {
			return err
		}
		encoded, err := json.Marshal(s)
		tx.Put(settingsKey, encoded)
		return err
	})
	return err
}

// RequireLikeReplicas refuses to run without something that the shard's running replicas have. Any
// other difference may be the start of a rolling change. It must come before this replica is announced.
func (s Settings) RequireLikeReplicas(r *kv.Reader, former Settings) error {
	dropped := slices.DeleteFunc(slices.Sorted(maps.Keys(former)), func(name string) bool { return former[name] == "" || s[name] != "" })
	if len(dropped) == 0 {
		return nil
	}
	// The key of a replica that has died stays for a while.
	return retry.For(r.Context(), retryEvery, kv.LingerTime, func() (bool, error) {
		running, err := r.Page(kv.Replicas, kv.PageOptions{Limit: 1})
		if err != nil || len(running.Entries) == 0 {
			return true, err
		}
		return false, fmt.Errorf("the settings are not those of the running replicas: %s. "+
			"To turn that off one replica at a time, add --%s=%s to the first",
			s.Contrast(dropped, former, "on them"), AllowDifferentFlag, strings.Join(dropped, ","))
	})
}
