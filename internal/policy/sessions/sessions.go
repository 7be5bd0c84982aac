// Package sessions keeps what the console remembers of a browser, where every member can find it: on the root shard.
//
// A record is found and decrypted with a secret that only its holder has. The root shard gets neither that secret nor the
// content, so a copy of its store signs nobody in. Start with Store in sessions.go. keeper.go is the root shard's side.
package sessions

import (
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// Kind keeps the secrets of one purpose from serving another.
type Kind string

// The kinds.
const (
	Session Kind = "session"
	Link    Kind = "link"
)

// ErrGone is the answer for a record that has ended, has expired, or never was.
var ErrGone = errors.New("there is no such session")

// Secret has the form <payer>.<user>.<random>. Its first two parts are hashes that say where the record is.
type Secret string

var secretForm = regexp.MustCompile(`^[0-9a-f]{16}\.[0-9a-f]{16}\.[A-Z2-7]{26}$`)

// Payer is the same for the users whose names one tenant has made up, and otherwise differs between users.
// It means nothing until the secret has been read.
func (s Secret) Payer() string {
	payer, _, _ := strings.Cut(string(s), ".")
	return payer
}

// Store is one member's way to the records.
type Store struct {
	peers *rpc.Peers
	// keeper is nil on all members but the root shard.
	keeper *Keeper
}

// NewStore takes a nil keeper on a member that is not the root shard.
func NewStore(peers *rpc.Peers, keeper *Keeper) *Store { return &Store{peers, keeper} }

func (s *Store) do(ctx context.Context, o order) (outcome, error) {
	if s.keeper != nil {
		return s.keeper.do(ctx, o)
	}
	return method.Call(ctx, s.peers, joinfile.Root.Name, o)
}

// Add keeps content for a while. If the user has many records, it takes the place of their oldest.
func (s *Store) Add(ctx context.Context, kind Kind, owner user.Info, content []byte, life time.Duration) (Secret, error) {
	if len(content) > maxContent {
		return "", apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a session holds credentials of at most %d KiB", maxContent>>10))
	}
	random := rand.Text()
	id, sealer := derive(kind, random)
	got, err := s.do(ctx, order{
		Verb: add, ID: id, Owner: new(rpc.UserOf(owner)), Admin: userinfo.In(owner, userinfo.Masters, userinfo.Admins),
		Life: life, Sealed: sealer.Seal(nil, nil, content, nil),
	})
	if err == nil && got.Refusal != "" {
		err = apierrors.NewTooManyRequests(got.Refusal, 0)
	}
	return Secret(got.Payer + "." + got.User + "." + random), err
}

// Read returns a record's content, or ErrGone.
func (s *Store) Read(ctx context.Context, kind Kind, secret Secret) ([]byte, error) {
	return s.use(ctx, read, kind, secret, nil)
}

// Take is Read, and ends the record. Of all who try, on any member, one gets it.
func (s *Store) Take(ctx context.Context, kind Kind, secret Secret) ([]byte, error) {
	return s.use(ctx, take, kind, secret, nil)
}

// Replace gives a record other content, and no more time. It never brings one back.
func (s *Store) Replace(ctx context.Context, kind Kind, secret Secret, content []byte) error {
	_, err := s.use(ctx, replace, kind, secret, content)
	return err
}

func (s *Store) use(ctx context.Context, what verb, kind Kind, secret Secret, content []byte) ([]byte, error) {
	if !secretForm.MatchString(string(secret)) {
		return nil, ErrGone
	}
	parts := strings.Split(string(secret), ".")
	id, sealer := derive(kind, parts[2])
	o := order{Verb: what, Payer: parts[0], User: parts[1], ID: id}
	if what == replace {
		o.Sealed = sealer.Seal(nil, nil, content, nil)
	}
	got, err := s.do(ctx, o)
	if got.Sealed == nil {
		return nil, cmp.Or(err, ErrGone)
	}
	return sealer.Open(nil, nil, got.Sealed, nil)
}

// derive returns a record's name and its cipher. Neither tells of the other.
func derive(kind Kind, random string) (id string, _ cipher.AEAD) {
	sum := sha512.Sum512([]byte(string(kind) + " " + random))
	block, err := aes.NewCipher(sum[:32])
	utilruntime.Must(err)
	sealer, err := cipher.NewGCMWithRandomNonce(block)
	utilruntime.Must(err)
	return hex.EncodeToString(sum[32:48]), sealer
}
