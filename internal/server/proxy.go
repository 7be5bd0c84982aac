package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/auth/authn"
	"github.com/coppice-dev/coppice/internal/files"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/provider"
	"github.com/coppice-dev/coppice/internal/serve"
	"github.com/coppice-dev/coppice/internal/shard"
	"github.com/coppice-dev/coppice/internal/workspace"
)

// ProxyOptions are the flags of "coppice proxy".
type ProxyOptions struct {
	// server has a shard's defaults where a proxy has no flag.
	server                   Options
	dropGroups, passOnGroups []string
	fallbackShards           map[string]string
}

// proxyFlags start the names of a shard's flags that a proxy has too.
var proxyFlags = []string{
	"join", shard.AllowDifferentFlag, "root-directory", "bind-address", "secure-port", "tls-", "shutdown-delay-duration",
	"token-auth-file", "client-ca-file", "oidc-", "requestheader-", "authentication-config", "authentication-token-webhook-", "authentication-allow-system-names", "api-audiences",
}

// AddFlags registers the options, with their defaults.
func (o *ProxyOptions) AddFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("shard", pflag.ContinueOnError)
	all.SortFlags = false
	o.server.AddFlags(all)
	all.Lookup("root-directory").Usage = "`directory` in which it remembers the shards, so that it can start while the root shard is down"
	all.VisitAll(func(flag *pflag.Flag) {
		if slices.ContainsFunc(proxyFlags, func(prefix string) bool { return strings.HasPrefix(flag.Name, prefix) }) {
			flags.AddFlag(flag)
		}
	})
	flags.StringToStringVar(&o.fallbackShards, "fallback-shard", nil, "`name=URL` of a shard, for a start with an empty directory while the root shard is down; can be repeated")
	flags.StringSliceVar(&o.dropGroups, "authentication-drop-groups", nil, "`groups` to drop, besides the privileged ones that no member passes on; a final * matches any rest")
	flags.StringSliceVar(&o.passOnGroups, "authentication-pass-on-groups", nil, "the only `groups` to pass on, besides system:authenticated (default: all); dropping wins")
}

// StartProxy is Start for a front proxy. The Server has no KubeconfigPath.
func StartProxy(ctx context.Context, options ProxyOptions) (*Server, error) {
	s := newServer()
	if err := s.startProxy(ctx, &options); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) startProxy(ctx context.Context, options *ProxyOptions) error {
	o := &options.server
	if o.JoinFile == "" {
		return errors.New("--join is required: make its file with coppice invite proxy")
	}
	c, err := loadCredentials(o, member.Proxy)
	if err != nil {
		return err
	}
	s.background(ctx, c.sources.Run)
	listener, err := s.listen(ctx, o, c)
	if err != nil {
		return err
	}
	if err := s.lock(o.RootDirectory, ".lock", "--root-directory"); err != nil {
		return err
	}
	peers := s.newPeers(c.membership)
	fallback, err := options.fallbackRoster()
	if err != nil {
		return err
	}
	agreed := &settings{credentials: c, options: o}
	save, err := agreed.agreeAsProxy(ctx, peers, exists(o.RootDirectory, rosterFile(c.membership.given())), fallback == nil)
	if err != nil {
		return err
	}
	if err := s.followRoster(ctx, o, peers, c.membership.given(), fallback); err != nil {
		return err
	}
	if err := s.recordSettings(ctx, c, save); err != nil {
		return err
	}

	others := shard.Tokens{Peers: peers, Audiences: c.accounts.Audiences}
	own := authn.ServerTokens{Admins: others.Admins(adminGroups), Accounts: others.Accounts(union.New()), Last: others.Root()}
	parameters, stopping := workspace.ServiceParameters(), make(chan struct{})
	parameters[provider.ServiceName] = provider.Parameters
	return s.serve(ctx, o, listener, c, serve.NewProxy(serve.ProxyConfig{
		Peers: peers, Router: shard.NewRouter(peers, stopping), ServiceParameters: parameters, Stopping: stopping, Reloads: c.files.Reloads,
		Expiries: c.expiries, Draining: s.draining,
		Authenticator: options.filterGroups(c.sources.Authenticators(own, c.authorization.IsOpen).Requests),
	}), stopping)
}

func (o *ProxyOptions) fallbackRoster() (roster *peer.Roster, _ error) {
	for name, address := range o.fallbackShards {
		if id := (member.ID{Role: member.Shard, Name: name}); id.Check() != nil || id == member.Root || !isURL(address, "https") {
			return nil, fmt.Errorf("--fallback-shard: %q is not the name of a further shard and its https:// URL", name+"="+address)
		}
	}
	text, err := json.Marshal(peer.Roster{Shards: o.fallbackShards})
	if err != nil || len(o.fallbackShards) == 0 {
		return roster, err
	}
	return peer.ParseRoster(text)
}

func rosterFile(file *member.Identity) string { return "roster-" + file.Fingerprint()[:16] + ".json" }

// followRoster starts from the roster in the directory, or else from the fallback, which may be nil, if the root shard is down.
func (s *Server) followRoster(ctx context.Context, o *Options, peers *peer.Peers, file *member.Identity, fallback *peer.Roster) error {
	path := filepath.Join(o.RootDirectory, rosterFile(file))
	subscriber := foreign.Subscribe(peers, func(roster []byte) error { return files.WritePrivate(path, roster) })
	saved, err := files.ReadText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	roster, err := peer.ParseRoster(saved)
	if err != nil {
		klog.ErrorS(err, "Fetching the roster anew", "path", path)
		saved = nil
	} else {
		peers.SetRoster(roster)
	}
	if saved == nil && fallback != nil {
		peers.SetRoster(fallback)
	}
	if (saved == nil && fallback == nil) || shard.IsFinal(peers.Refresh(ctx)) {
		if err := shard.FirstContact(ctx, file, o.JoinTimeout, peers.Refresh); err != nil {
			return err
		}
	}
	s.background(ctx, subscriber.Follow)
	return nil
}

func (o *ProxyOptions) filterGroups(next authenticator.Request) authenticator.Request {
	if len(o.dropGroups)+len(o.passOnGroups) == 0 {
		return next
	}
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := next.AuthenticateRequest(req)
		if !ok {
			return response, ok, err
		}
		who := peer.UserOf(response.User)
		who.Groups = slices.DeleteFunc(who.Groups, func(group string) bool {
			passes := len(o.passOnGroups) == 0 || group == user.AllAuthenticated || peer.MatchesGroup(o.passOnGroups, group)
			return !passes || peer.MatchesGroup(o.dropGroups, group)
		})
		return &authenticator.Response{Audiences: response.Audiences, User: who.Info()}, true, nil
	})
}
