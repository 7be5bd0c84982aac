package shard

import (
	"encoding/json"
	"fmt"

	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
)

// Describe returns the name and the admins' tokens of a shard, given its values below store.Meta. The root shard's name is empty.
func Describe(meta map[store.Key][]byte) (name string, admins []peer.AdminTokens, _ error) {
	var plate Nameplate
	var roster peer.Roster
	for key, into := range map[store.Key]any{nameplateKey: &plate, AdminsKey: &admins, foreign.RosterKey: &roster} {
		if value, stored := meta[key]; stored {
			if err := json.Unmarshal(value, into); err != nil {
				return "", nil, fmt.Errorf("%s is damaged: %w", key, err)
			}
		}
	}
	return plate.Name, append(admins, roster.Admins...), nil
}
