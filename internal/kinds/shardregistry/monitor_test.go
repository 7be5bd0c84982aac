package shardregistry

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// probe is what the root shard learns from one look at a shard.
type probe struct {
	expiries  []pki.Expiry
	different []string
	failure   error
}

func endsIn(left time.Duration) []pki.Expiry {
	return []pki.Expiry{{Name: "member", NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(left)}}
}

func TestConditionsFollowTheProbes(t *testing.T) {
	const day, secret = 24 * time.Hour, "10.0.0.7"
	healthy, down := probe{expiries: endsIn(100 * day)}, probe{failure: errors.New("cannot connect to " + secret)}
	troubled := probe{expiries: endsIn(day), different: []string{"audit-log-path"}}
	for name, test := range map[string]struct {
		probes []probe
		ready  bool
		// reasons are those of the conditions that are false, in alphabetical order.
		reasons string
	}{
		"healthy":                      {[]probe{healthy}, true, ""},
		"never joined":                 {[]probe{{failure: errNotJoined}}, false, "NotJoined"},
		"down":                         {[]probe{healthy, down}, false, "Unreachable"},
		"back":                         {[]probe{down, healthy}, true, ""},
		"an expired join file":         {[]probe{{failure: fmt.Errorf("%s: %w", secret, rpc.ErrExpired)}}, false, "CertificateExpired"},
		"an expired certificate":       {[]probe{{expiries: endsIn(-day)}}, false, "CertificateExpired CertificateExpiring"},
		"warnings leave it ready":      {[]probe{troubled}, true, "CertificateExpiring SettingsDiffer"},
		"warnings outlast an outage":   {[]probe{troubled, down}, false, "CertificateExpiring SettingsDiffer Unreachable"},
		"warnings go with their cause": {[]probe{troubled, {expiries: endsIn(day)}}, true, "CertificateExpiring"},
		"all is mended":                {[]probe{troubled, down, healthy}, true, ""},
	} {
		var all conditions.Conditions
		for _, one := range test.probes {
			assess(&all, one.expiries, one.different, one.failure)
		}
		var reasons []string
		for _, condition := range all {
			if !all.IsTrue(condition.Type) {
				reasons = append(reasons, condition.Reason)
			}
			if strings.Contains(condition.Message, secret) {
				t.Errorf("%s: the message %q quotes the cause", name, condition.Message)
			}
		}
		slices.Sort(reasons)
		if all.IsTrue(core.ShardReady) != test.ready || strings.Join(reasons, " ") != test.reasons {
			t.Errorf("%s: got %+v, want ready %t with the reasons %q", name, all, test.ready, test.reasons)
		}
	}
}
