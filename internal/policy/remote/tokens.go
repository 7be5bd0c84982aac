package remote

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/cache"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// trustRootFor is how long a token that only the root shard knows is accepted without asking it again.
// It adds to the time for which a watch outlasts its token.
const trustRootFor = time.Second

type tokenReview struct {
	Token string `json:"token"`
	// Audiences are left out if they are the asker's own.
	Audiences []string `json:"audiences,omitempty"`
}

// tokenVerdict has neither a User nor a Refusal if the token is unknown.
type tokenVerdict struct {
	User      *rpc.User `json:"user,omitempty"`
	Audiences []string  `json:"audiences,omitempty"`
	Refusal   string    `json:"refusal,omitempty"`
}

var reviewMethod = rpc.Method[tokenReview, tokenVerdict]{Name: "review", ForProxies: true}

// ServeTokens answers other members with an authenticator that itself asks none of them.
func ServeTokens(peers *rpc.Peers, tokens authenticator.Token) {
	reviewMethod.Serve(peers, func(ctx context.Context, _ joinfile.ID, review tokenReview) (tokenVerdict, error) {
		if len(review.Audiences) > 0 {
			ctx = authenticator.WithAudiences(ctx, review.Audiences)
		}
		switch response, ok, err := tokens.AuthenticateToken(ctx, review.Token); {
		case errors.Is(err, kv.ErrUnavailable):
			return tokenVerdict{}, err
		case ok:
			return tokenVerdict{User: new(rpc.UserOf(response.User)), Audiences: response.Audiences}, nil
		case err != nil:
			return tokenVerdict{Refusal: err.Error()}, nil //nolint:nilerr // A refusal is the answer, not a failed call.
		}
		return tokenVerdict{}, nil
	})
}

// Tokens are those that this member cannot verify by itself. No token is ever forwarded with a request.
type Tokens struct {
	Peers     *rpc.Peers
	Placement placement.Placement
	// Audiences are this server's own.
	Audiences authenticator.Audiences
	// HomeOf returns the workspace that a service account's token claims to be from, and nothing for other tokens.
	HomeOf func(token string) logicalcluster.ID
}

func (t Tokens) review(ctx context.Context, shard, token string) (*authenticator.Response, bool, error) {
	review := tokenReview{Token: token}
	if wanted, _ := authenticator.AudiencesFrom(ctx); !slices.Equal(wanted, t.Audiences) {
		review.Audiences = wanted
	}
	switch verdict, err := reviewMethod.Call(ctx, t.Peers, shard, review); {
	case errors.Is(err, rpc.ErrRemoved):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case verdict.Refusal != "":
		return nil, false, errors.New(verdict.Refusal)
	case verdict.User != nil:
		return &authenticator.Response{User: verdict.User.Info(), Audiences: verdict.Audiences}, true, nil
	}
	return nil, false, nil
}

// Accounts asks the shard of a service account's workspace, each time. So a
// shard's key counts only for its own workspaces, and a token dies with its account everywhere.
func (t Tokens) Accounts(local authenticator.Token) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		var home logicalcluster.ID
		if !t.Peers.Alone() {
			home = t.HomeOf(token)
		}
		if home == "" {
			return local.AuthenticateToken(ctx, token)
		}
		var (
			response *authenticator.Response
			ok       bool
		)
		err := t.Placement.Ask(ctx, home, func(shard string) (err error) {
			if t.Placement.Owns(home) {
				response, ok, err = local.AuthenticateToken(ctx, token)
			} else if response, ok, err = t.review(ctx, shard, token); ok && userinfo.Home(response.User) != home {
				return fmt.Errorf("the shard %q took a token of %s for someone else's", shard, home)
			}
			return err
		})
		return response, ok && err == nil, err
	})
}

// OwnAccounts is for answering other members, who may not have heard yet that a workspace has left this shard.
func (t Tokens) OwnAccounts(local authenticator.Token) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		response, ok, err := local.AuthenticateToken(ctx, token)
		if home := t.HomeOf(token); !ok && !t.Placement.Owns(home) && t.Placement.Relocation(home).Generation > 0 {
			return nil, false, &kv.MovingError{Cluster: string(home)}
		}
		return response, ok, err
	})
}

// Root asks the root shard, so that a member which was given no flags knows the same users. It is nil on that shard.
func (t Tokens) Root() authenticator.Token {
	if t.Peers.IsRoot() {
		return nil
	}
	return cache.New(authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		if t.HomeOf(token) != "" {
			return nil, false, nil
		}
		return t.review(ctx, joinfile.Root.Name, token)
	}), false, trustRootFor, 0)
}

// Admins knows the tokens in the kubeconfigs of all the root shard's replicas, given each user's
// group. Elsewhere than on that shard, the privileged ones among them count for nothing more.
func (t Tokens) Admins(groups map[string]string) authenticator.Token {
	return authenticator.TokenFunc(func(_ context.Context, token string) (*authenticator.Response, bool, error) {
		who := membership.FindAdmin(t.Peers.MemberList().Admins, groups, token)
		if who == nil {
			return nil, false, nil
		}
		if !t.Peers.IsRoot() {
			who = rpc.UserOf(who).Info()
		}
		return &authenticator.Response{User: who}, true, nil
	})
}
