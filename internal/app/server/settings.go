package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// settings are those of this server that must agree with the rest of the installation.
type settings struct {
	*credentials
	options *Options
	// fixed cannot change while the server runs. It is nil on a proxy, which only authenticates.
	fixed membership.Settings
}

func when(on bool, value string) string {
	if on {
		return value
	}
	return ""
}

func listOf(texts []string) string {
	return fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(texts))))
}

func shardSettings(o *Options, c *credentials, keys *encryption.Keys) (*settings, error) {
	audit, encrypted := o.auditOptions(), keys.BeyondDefault()
	hasWebhook := audit.WebhookOptions.ConfigFile != ""
	s := &settings{c, o, membership.Settings{
		"service-account-max-token-expiration": o.ServiceAccounts.MaxExpiration.String(),
		"authorization-order":                  strings.Join(o.Authorization.Order, ","),
		"authorization-webhook-config-file":    when(c.authorization.HasWebhook(), "on"),
		"audit-log-path":                       when(audit.LogOptions.Path != "" || hasWebhook, "on"),
		"audit-webhook-config-file":            when(hasWebhook, "on"),
		"audit-policy-file":                    "",
		providersFlag:                          when(len(encrypted) > 0, listOf(encrypted)),
		"webhook-allow-cidrs":                  listOf(o.Admission.allowCIDRs),
		"webhook-deny-cidrs":                   when(len(o.Admission.denyCIDRs) > 0, listOf(o.Admission.denyCIDRs)),
	}}
	if audit.PolicyFile != "" {
		loaded, err := policy.LoadPolicyFromFile(audit.PolicyFile)
		if err != nil {
			return nil, fmt.Errorf("--audit-policy-file: %w", err)
		}
		rules, err := json.Marshal([]any{loaded.Rules, loaded.OmitStages, loaded.OmitManagedFields})
		if err != nil {
			return nil, err
		}
		s.fixed["audit-policy-file"] = fmt.Sprintf("the policy %.8x", sha256.Sum256(rules))
	}
	return s, s.checkAllowed()
}

func (s *settings) checkAllowed() error {
	known := slices.Sorted(maps.Keys(s.all()))
	for _, name := range s.options.AllowDifferent {
		if name != "*" && !slices.Contains(known, name) {
			return fmt.Errorf("--%s: %q is none of %s", membership.AllowDifferentFlag, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func (s *settings) all() membership.Settings {
	all, tokens := s.sources.Settings(&s.options.Authentication)
	maps.Copy(all, tokens)
	maps.Copy(all, s.fixed)
	return all
}

// compared are those that a member holds to the root shard's. Tokens that it has no source for are checked
// by that shard, and a proxy with no authorities merely takes no certificates.
func (s *settings) compared() membership.Settings {
	_, tokens := s.sources.Settings(&s.options.Authentication)
	own := s.all().Without(s.options.AllowDifferent)
	maps.DeleteFunc(own, func(name, value string) bool {
		_, isOfTokens := tokens[name]
		return value == "" && (isOfTokens || s.fixed == nil)
	})
	return own
}

// agree writes nothing. It returns what records the settings, once nothing else can refuse the start.
func (s *settings) agree(ctx context.Context, db *kv.DB, peers func() *rpc.Peers, joined bool) (save func(context.Context) error, _ error) {
	former, err := membership.ReadSettings(db.Read(ctx))
	if err != nil {
		return nil, err
	}
	save = func(ctx context.Context) error {
		if err := s.all().Save(ctx, db); !errors.Is(err, kv.ErrFull) {
			return err
		}
		return nil
	}
	if !s.memberFiles.isRoot() {
		confirmed, err := s.requireLikeRoot(ctx, peers(), former, joined, !joined)
		if err != nil {
			return nil, err
		}
		if !confirmed && former != nil {
			save = func(context.Context) error { return nil }
		}
	}
	return save, s.all().RequireLikeReplicas(db.Read(ctx), former.Without(s.options.AllowDifferent))
}

// requireLikeRoot reports whether the root shard has answered.
func (s *settings) requireLikeRoot(
	ctx context.Context, peers *rpc.Peers, former membership.Settings, joined, waits bool,
) (confirmed bool, _ error) {
	patience := s.options.JoinTimeout
	if !waits {
		patience = 0
	}
	if joined && former == nil { // an earlier release recorded none
		former = s.all()
	}
	root, err := membership.RootSettings(ctx, peers, s.memberFiles.given(), patience)
	if err != nil {
		return false, err
	}
	return root != nil, s.compared().RequireLike(root, former)
}

// agreeAsProxy is agree with a file in place of the store.
func (s *settings) agreeAsProxy(ctx context.Context, peers *rpc.Peers, joined, needsRoot bool) (save func(context.Context) error, _ error) {
	path := filepath.Join(s.options.RootDirectory, "settings.json")
	var former membership.Settings
	text, err := fileutil.ReadText(path)
	if err == nil {
		err = json.Unmarshal(text, &former)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read %s, which can be deleted: %w", path, err)
	}
	if err := s.checkAllowed(); err != nil {
		return nil, err
	}
	_, err = s.requireLikeRoot(ctx, peers, former, joined, needsRoot && !joined)
	return func(context.Context) error {
		encoded, err := json.Marshal(s.all())
		return errors.Join(err, fileutil.WritePrivate(path, encoded))
	}, err
}

// recordSettings saves them now, and again whenever a file has been reloaded.
func (s *Server) recordSettings(ctx context.Context, c *credentials, save func(context.Context) error) error {
	saved := c.files.Reloads()
	if err := save(ctx); err != nil {
		return err
	}
	s.background(ctx, func(ctx context.Context) {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			reloads := c.files.Reloads()
			if reloads == saved {
				return
			}
			if err := save(ctx); err != nil {
				klog.ErrorS(err, "Cannot record the settings; trying again")
				return
			}
			saved = reloads
		}, time.Second)
	})
	return nil
}
