package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// authoritiesKey holds both CAs, so that the replicas of the root shard, and a restored backup, have the same.
var authoritiesKey = kv.Meta.Key("authorities")

// founder is a root shard that has no join file. It has the authorities' keys, and certifies itself and all other members.
type founder struct {
	objects                 *object.Store
	directory, baseURL, url string
	// serving is ca.crt and ca.key as they were found in the directory, which then count in place of the store's.
	serving pki.Pair

	identity atomic.Pointer[joinfile.Identity]
	// onChange has the listener take up a new identity.
	onChange atomic.Pointer[func()]
}

// found leaves in the root directory what coppice invite needs, and returns the serving CA.
func (m *memberFiles) found(ctx context.Context, o *Options, objects *object.Store, ownURL string) (_ pki.Pair, err error) {
	m.founder = &founder{objects: objects, directory: o.RootDirectory, baseURL: o.BaseURL, url: ownURL}
	if m.founder.serving, err = joinfile.LoadServingAuthority(o.RootDirectory); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return pki.Pair{}, err
	}
	return m.founder.certify(ctx)
}

func (f *founder) authorities(ctx context.Context) (authorities joinfile.Authorities, _ error) {
	stored, err := f.objects.Secret(ctx, authoritiesKey, func() ([]byte, error) {
		members, errMembers := pki.NewAuthority("coppice-members")
		serving, errServing := pki.NewAuthority("coppice-ca")
		encoded, err := json.Marshal(joinfile.Authorities{Members: members, Serving: serving})
		return encoded, errors.Join(errMembers, errServing, err)
	})
	if err == nil {
		err = json.Unmarshal(stored, &authorities)
	}
	if err != nil {
		return authorities, fmt.Errorf("cannot load the installation's authorities: %w", err)
	}
	if f.serving.Cert != nil {
		authorities.Serving = f.serving
	}
	return authorities, nil
}

// certify gives the shard an identity from the present authorities, and returns the serving one.
func (f *founder) certify(ctx context.Context) (pki.Pair, error) {
	authorities, err := f.authorities(ctx)
	if err == nil {
		err = authorities.Save(f.directory, f.baseURL)
	}
	if err != nil {
		return pki.Pair{}, err
	}
	var identity *joinfile.Identity
	file, err := authorities.Invite(joinfile.Invitation{ID: joinfile.Root, URL: f.url, RootURL: f.url, Lifetime: pki.DefaultLifetime})
	if err == nil {
		identity, err = file.Open()
	}
	if err != nil {
		return pki.Pair{}, fmt.Errorf("cannot use ca.crt and ca.key in %s (delete both to get the store's authority): %w", f.directory, err)
	}
	f.identity.Store(identity)
	if notify := f.onChange.Load(); notify != nil {
		(*notify)()
	}
	return authorities.Serving, nil
}

// follow has each replica take up a rotation.
func (f *founder) follow(ctx context.Context, peers *rpc.Peers) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if wanted := peers.MemberList().Trust; wanted == "" || wanted == f.identity.Load().Trust() {
			return
		}
		if _, err := f.certify(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot take up the new members' authority")
		}
	}, 250*time.Millisecond)
}

// installRenewal keeps this shard's certificates fresh and, on the root shard, those of all members.
func (a *assembly) installRenewal(o *Options) apiserver.Action {
	switch own := a.memberFiles; {
	case own.founder != nil:
		membership.ServeRenewal(a.peers, own.founder.authorities)
		a.later = append(a.later, func(ctx context.Context) { own.founder.follow(ctx, a.peers) })
	case a.peers.IsRoot():
		membership.ServeRenewal(a.peers, func(context.Context) (joinfile.Authorities, error) {
			return joinfile.Authorities{}, rpc.Refusal(noAuthorities)
		})
	default:
		a.later = append(a.later, func(ctx context.Context) { membership.KeepRenewed(ctx, a.peers, o.JoinFile, own.identity) })
	}
	return apiserver.Action{Method: http.MethodPost, Path: membership.RotationPath, Serve: apiserver.JSON(a.rotate)}
}

const noAuthorities = "the root shard runs from a join file, and has no authority's key: whatever made that file, such as the operator, " +
	"renews them all"

func (a *assembly) rotate(call apiserver.Call) (rotated membership.Rotated, _ error) {
	if call.Cluster != logicalcluster.Root || !workspace.IsAdmin(call.User) {
		return rotated, rpc.Refusal("only the server's admins can rotate the members' authority, in root")
	} else if a.memberFiles.founder == nil {
		return rotated, rpc.Refusal(noAuthorities)
	}
	_, err := kv.Update(call.Reader, func(tx *kv.Tx) error {
		err := a.local.EditSecret(tx, authoritiesKey, func(text []byte) ([]byte, error) {
			var authorities joinfile.Authorities
			err := json.Unmarshal(text, &authorities)
			if err == nil && call.Query.Has("finish") {
				authorities.FinishRotation()
			} else if err == nil {
				err = authorities.Rotate()
			}
			if err != nil {
				return nil, err
			}
			rotated.Trust = authorities.Trust()
			return json.Marshal(authorities)
		})
		return cmp.Or(err, replication.EditMemberList(tx, func(members *rpc.MemberList) error {
			members.Trust = rotated.Trust
			return nil
		}))
	})
	return rotated, err
}
