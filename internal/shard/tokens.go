package shard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/cache"

	"github.com/coppice-dev/coppice/internal/identity"
	"github.com/coppice-dev/coppice/internal/kinds/serviceaccount"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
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
	User      *peer.User `json:"user,omitempty"`
	Audiences []string   `json:"audiences,omitempty"`
	Refusal   string     `json:"refusal,omitempty"`
}

var reviewMethod = peer.Method[tokenReview, tokenVerdict]{Name: "review", ForProxies: true}

// ServeTokens answers other members with an authenticator that itself asks none of them.
func ServeTokens(peers *peer.Peers, tokens authenticator.Token) {
	reviewMethod.Serve(peers, func(ctx context.Context, _ member.ID, review tokenReview) (tokenVerdict, error) {
		if len(review.Audiences) > 0 {
			ctx = authenticator.WithAudiences(ctx, review.Audiences)
		}
		switch response, ok, err := tokens.AuthenticateToken(ctx, review.Token); {
		case errors.Is(err, store.ErrUnavailable):
			return tokenVerdict{}, err
		case ok:
			return tokenVerdict{User: new(peer.UserOf(response.User)), Audiences: response.Audiences}, nil
		case err != nil:
			return tokenVerdict{Refusal: err.Error()}, nil //nolint:nilerr // A refusal is the answer, not a failed call.
		}
		return tokenVerdict{}, nil
	})
}

// Tokens are those that this member cannot verify by itself. No token is ever forwarded with a request.
type Tokens struct {
	Peers *peer.Peers
	// Audiences are this server's own.
	Audiences authenticator.Audiences
}

func (t Tokens) review(ctx context.Context, shard, token string) (*authenticator.Response, bool, error) {
	review := tokenReview{Token: token}
	if wanted, _ := authenticator.AudiencesFrom(ctx); !slices.Equal(wanted, t.Audiences) {
		review.Audiences = wanted
	}
	switch verdict, err := reviewMethod.Call(ctx, t.Peers, shard, review); {
	case errors.Is(err, peer.ErrRemoved):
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
		var home logical.ID
		if !t.Peers.Alone() {
			home = serviceaccount.HomeOf(token)
		}
		if home == "" || t.Peers.Owns(home) {
			return local.AuthenticateToken(ctx, token)
		}
		shard, err := t.Peers.Owner(ctx, home)
		if err != nil {
			return nil, false, err
		}
		response, ok, err := t.review(ctx, shard, token)
		if ok && identity.Home(response.User) != home {
			return nil, false, fmt.Errorf("the shard %q took a token of %s for someone else's", shard, home)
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
		if serviceaccount.HomeOf(token) != "" {
			return nil, false, nil
		}
		return t.review(ctx, member.Root.Name, token)
	}), false, trustRootFor, 0)
}
