package login

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	etcdfiles "go.etcd.io/etcd/client/pkg/v3/fileutil"
	"golang.org/x/oauth2"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// margin is how long before its expiry a token is renewed, unless that is more than half of its life.
const margin = time.Minute

// ErrEnded means that only a new login helps.
var ErrEnded = errors.New("you are not logged in any more: run coppice login")

// Session is one login, as its file holds it.
type Session struct {
	Login        access.Login `json:"login"`
	IDToken      string       `json:"idToken"`
	RefreshToken string       `json:"refreshToken,omitempty"`
	// RenewAt and ExpiresAt are by this machine's clock.
	RenewAt   time.Time `json:"renewAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	// IsOwnIssuer is set if the person has named the issuer, and not the server.
	IsOwnIssuer bool `json:"isOwnIssuer,omitempty"`
	// FormerContext was the current one before the login.
	FormerContext string `json:"formerContext,omitempty"`
}

// Directory has the sessions. It lies in the user's directory for configuration.
const Directory = "coppice/logins"

// File is the path of a session. Any number of processes may use it at once.
type File string

// NewFile returns where the session of a user in a kubeconfig is kept.
func NewFile(kubeconfig, user string) (File, error) {
	directory, errDirectory := os.UserConfigDir()
	kubeconfig, err := filepath.Abs(kubeconfig)
	sum := sha256.Sum256([]byte(kubeconfig + "\x00" + user))
	return File(filepath.Join(directory, Directory, fmt.Sprintf("%x.json", sum[:8]))), errors.Join(errDirectory, err)
}

// accept takes the ID token from the provider's answer. An empty nonce is not checked.
func (s *Session) accept(ctx context.Context, p *provider, tokens *oauth2.Token, nonce string) error {
	raw, _ := tokens.Extra("id_token").(string)
	if raw == "" {
		return errors.New("the provider has sent no ID token")
	}
	token, err := p.verifier.Verify(p.with(ctx), raw)
	if err != nil {
		return fmt.Errorf("the provider's ID token is not valid: %w", err)
	}
	if nonce != "" && token.Nonce != nonce {
		return errors.New("the provider's ID token is that of another login")
	}
	life := time.Until(token.Expiry)
	if !token.IssuedAt.IsZero() {
		life = token.Expiry.Sub(token.IssuedAt)
	}
	s.IDToken, s.ExpiresAt = raw, time.Now().Add(life)
	s.RenewAt = s.ExpiresAt.Add(-min(margin, life/2))
	return nil
}

// Load returns ErrEnded if there is no session.
func (f File) Load() (*Session, error) {
	text, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrEnded
	} else if err != nil {
		return nil, err
	}
	s := &Session{}
	if json.Unmarshal(text, s) != nil || s.IDToken == "" {
		return nil, fmt.Errorf("%s is damaged, so %w", f, ErrEnded)
	}
	return s, nil
}

func (f File) write(s *Session) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return fileutil.WritePrivate(string(f), text)
}

// locked runs change while no other process does. The lock ends with its process, and its file stays, or two could hold one each.
func (f File) locked(change func() error) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	lock, err := etcdfiles.LockFile(string(f)+".lock", os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(change(), lock.Close())
}

// Save replaces the session.
func (f File) Save(s *Session) error { return f.locked(func() error { return f.write(s) }) }

// Fresh returns the session with a token that has not expired. If that is due and could not be renewed, it also returns why.
// Only one process renews, since a provider may end the whole login when it sees a refresh token twice.
func (f File) Fresh(ctx context.Context) (s *Session, err error) {
	if s, err = f.Load(); err != nil || time.Now().Before(s.RenewAt) {
		return s, err
	}
	err = f.locked(func() (err error) {
		if s, err = f.Load(); err != nil || time.Now().Before(s.RenewAt) {
			return err
		}
		return s.Renew(ctx, f.write)
	})
	if err != nil && s != nil && !time.Now().Before(s.ExpiresAt) {
		return nil, err
	}
	return s, err
}

// Renew gets a new ID token, and has each change of the session saved.
func (s *Session) Renew(ctx context.Context, save func(*Session) error) error {
	if s.RefreshToken == "" {
		return ErrEnded
	}
	p, err := discover(ctx, s.Login)
	if err != nil {
		return err
	}
	// Once the request has left, the old refresh token may be spent. So Ctrl-C waits, and the new one is saved whatever else is wrong.
	tokens, err := p.config.TokenSource(p.with(context.WithoutCancel(ctx)), &oauth2.Token{RefreshToken: s.RefreshToken}).Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode == "invalid_grant" {
		s.RefreshToken = ""
		return cmp.Or(save(s), ErrEnded)
	} else if err != nil {
		return fmt.Errorf("cannot renew your login at %s: %w", s.Login.Issuer, err)
	}
	s.RefreshToken = tokens.RefreshToken
	if err := save(s); err != nil {
		return err
	}
	if err := s.accept(ctx, p, tokens, ""); err != nil {
		return err
	}
	return save(s)
}

// End deletes the session, and asks the provider to forget it. unrevoked says why the provider has not.
func (f File) End(ctx context.Context) (unrevoked, _ error) {
	var s *Session
	err := f.locked(func() (err error) {
		if s, err = f.Load(); err != nil && !errors.Is(err, ErrEnded) {
			return err
		}
		if err := os.Remove(string(f)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	if err != nil || s == nil || s.RefreshToken == "" {
		return nil, err
	}
	p, unrevoked := discover(ctx, s.Login)
	if unrevoked == nil {
		unrevoked = p.revoke(ctx, s.RefreshToken)
	}
	return unrevoked, nil
}
