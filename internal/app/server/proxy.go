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

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/schemaview"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/virtual"
	"github.com/coppice-dev/coppice/internal/kinds/cachedresource"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/kinds/reports"
	tenancyvirtual "github.com/coppice-dev/coppice/internal/kinds/tenancy/virtual"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/syncview"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/policy/remote"
	"github.com/coppice-dev/coppice/internal/policy/sessions"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/router"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// ProxyOptions are the flags of "coppice proxy".
type ProxyOptions struct {
	// Console is as in Options.
	Console Console
	// server has a shard's defaults where a proxy has no flag.
	server                   Options
	dropGroups, passOnGroups []string
	fallbackShards           map[string]string
}

// proxyFlags start the names of a shard's flags that a proxy has too.
var proxyFlags = []string{
	"join", membership.AllowDifferentFlag, "root-directory", "bind-address", "secure-port", "tls-", "shutdown-delay-duration",
	"token-auth-file", "client-ca-file", "oidc-", "requestheader-", "authentication-config",
	"authentication-token-webhook-", "authentication-allow-system-names", "api-audiences",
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
	flags.StringToStringVar(&o.fallbackShards, "fallback-shard", nil,
		"`name=URL` of a shard, for a start with an empty directory while the root shard is down; can be repeated")
	flags.StringSliceVar(&o.dropGroups, "authentication-drop-groups", nil,
		"`groups` to drop, besides the privileged ones that no member passes on; a final * matches any rest")
	flags.StringSliceVar(&o.passOnGroups, "authentication-pass-on-groups", nil,
		"the only `groups` to pass on, besides system:authenticated (default: all); dropping wins")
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
	c, err := loadCredentials(o, joinfile.Proxy)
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
	subscriber, peers := replication.NewSubscriber(c.memberFiles.identity, func(list []byte) error {
		return fileutil.WritePrivate(filepath.Join(o.RootDirectory, memberListFile(c.memberFiles.given())), list)
	})
	owners := placement.NewTable(s.closeWithServer(peers))
	fallback, err := options.fallbackMemberList()
	if err != nil {
		return err
	}
	agreed := &settings{credentials: c, options: o}
	save, err := agreed.agreeAsProxy(ctx, peers, exists(o.RootDirectory, memberListFile(c.memberFiles.given())), fallback == nil)
	if err != nil {
		return err
	}
	if err := loadMemberList(ctx, o, peers, c.memberFiles.given(), fallback); err != nil {
		return err
	}
	s.background(ctx, subscriber.Follow)
	relocations := owners.ProxyFollower()
	relocations.CatchUp(ctx)
	s.background(ctx, relocations.Run)
	s.background(ctx, func(ctx context.Context) { membership.KeepRenewed(ctx, peers, o.JoinFile, c.memberFiles.identity) })
	if err := s.recordSettings(ctx, c, save); err != nil {
		return err
	}

	s.background(ctx, func(ctx context.Context) { reports.Announce(ctx, peers, c.memberFiles.identity, c.expiries) })
	others := remote.Tokens{Peers: peers, Placement: owners, Audiences: c.accountConfig.Audiences, HomeOf: serviceaccount.HomeOf}
	own := authn.ServerTokens{Admins: others.Admins(adminGroups), Accounts: others.Accounts(union.New()), Last: others.Root()}
	own.OfWorkspace = proxyWorkspaceTokens(peers, owners)
	parameters, stopping := tenancyvirtual.ServiceParameters(), make(chan struct{})
	parameters[virtual.ServiceName], parameters[workloads.ViewName] = virtual.Parameters, syncview.Parameters
	parameters[cachedresource.ViewName], parameters[schemaview.ServiceName] = cachedresource.ViewParameters, schemaview.Parameters
	return s.serve(ctx, o, listener, c, apiserver.NewProxy(apiserver.ProxyConfig{
		Peers: peers, Router: router.NewRouter(peers, owners, directory.NewProxyLocator(peers, owners), stopping),
		ServiceParameters: parameters,
		Reloads:           c.files.Reloads, Expiries: c.expiries, Draining: s.draining,
		Console:       options.Console.with(sessions.NewStore(peers, nil), c),
		Authenticator: options.filterGroups(c.sources.Authenticators(own, c.needsNoCredentials).Requests),
	}), stopping)
}

func (o *ProxyOptions) fallbackMemberList() (memberList *rpc.MemberList, _ error) {
	for name, address := range o.fallbackShards {
		if id := (joinfile.ID{Role: joinfile.Shard, Name: name}); id.Check() != nil || id == joinfile.Root || !isURL(address, "https") {
			return nil, fmt.Errorf("--fallback-shard: %q is not the name of a further shard and its https:// URL", name+"="+address)
		}
	}
	text, err := json.Marshal(rpc.MemberList{Shards: o.fallbackShards})
	if err != nil || len(o.fallbackShards) == 0 {
		return memberList, err
	}
	return rpc.ParseMemberList(text)
}

func memberListFile(file *joinfile.Identity) string {
	return "roster-" + file.Fingerprint()[:16] + ".json"
}

// loadMemberList starts from the member list in the directory, or else from the fallback, which may be nil, if the root shard is down.
func loadMemberList(ctx context.Context, o *Options, peers *rpc.Peers, file *joinfile.Identity, fallback *rpc.MemberList) error {
	path := filepath.Join(o.RootDirectory, memberListFile(file))
	saved, err := fileutil.ReadText(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	memberList, err := rpc.ParseMemberList(saved)
	if err != nil {
		klog.ErrorS(err, "Fetching the member list anew", "path", path)
		saved = nil
	} else {
		peers.SetMemberList(memberList)
	}
	if saved == nil && fallback != nil {
		peers.SetMemberList(fallback)
	}
	if (saved == nil && fallback == nil) || membership.IsFinal(peers.Refresh(ctx)) {
		return membership.FirstContact(ctx, file, o.JoinTimeout, peers.Refresh)
	}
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
		who := rpc.UserOf(response.User)
		who.Groups = slices.DeleteFunc(who.Groups, func(group string) bool {
			passes := len(o.passOnGroups) == 0 || group == user.AllAuthenticated || rpc.MatchesGroup(o.passOnGroups, group)
			return !passes || rpc.MatchesGroup(o.dropGroups, group)
		})
		return &authenticator.Response{Audiences: response.Audiences, User: who.Info()}, true, nil
	})
}
