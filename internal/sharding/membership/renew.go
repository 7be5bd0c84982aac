package membership

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// RotationPath in the root workspace takes a server admin's POST, which begins a rotation of the members' authority
// or, with the parameter "finish", ends it. The answer is a Rotated.
const RotationPath = "/members-ca"

// Rotated has what each member reports once it has followed.
type Rotated struct {
	Trust string `json:"trust"`
}

var renewMethod = rpc.Method[joinfile.File, joinfile.File]{Name: "renew", ForProxies: true}

// ServeRenewal has the root shard renew join files. authorities returns the present ones.
func ServeRenewal(peers *rpc.Peers, authorities func(context.Context) (joinfile.Authorities, error)) {
	renewMethod.Serve(peers, func(ctx context.Context, from joinfile.ID, file joinfile.File) (joinfile.File, error) {
		present, err := authorities(ctx)
		if err != nil {
			return joinfile.File{}, err
		}
		file.ID = from
		if file, err = present.Renew(file, peers.MemberList().Revoked); err != nil {
			return file, rpc.Refusal("the join file cannot be renewed: %v", err)
		}
		return file, nil
	})
}

// KeepRenewed writes a member's join file anew in the last third of its life, and when the members' authority is rotated.
// The member takes that up as it would any other change of the file.
func KeepRenewed(ctx context.Context, peers *rpc.Peers, path string, identity func() *joinfile.Identity) {
	const lookEvery, afterRefusal = 250 * time.Millisecond, time.Hour
	var (
		tried *joinfile.Identity
		next  time.Time
	)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		own, wanted := identity(), peers.MemberList().Trust
		due := pki.Due(own.Certificate.Leaf) || (wanted != "" && wanted != own.Trust())
		if !due || own.IsFinal() || (own == tried && time.Now().Before(next)) {
			return
		}

		err := renew(ctx, peers, path, own)
		tried, next = own, time.Now().Add(min(time.Until(own.Certificate.Leaf.NotAfter)/10+time.Second, 10*time.Second))
		if _, refused := errors.AsType[rpc.Refused](err); refused {
			next = time.Now().Add(afterRefusal)
		}
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot renew the join file", "path", path)
		}
	}, lookEvery)
}

func renew(ctx context.Context, peers *rpc.Peers, path string, own *joinfile.Identity) error {
	renewed, err := renewMethod.Call(ctx, peers, joinfile.Root.Name, own.WithoutKeys())
	if err != nil {
		return err
	} else if renewed.Trust() == own.Trust() && !pki.Due(own.Certificate.Leaf) {
		return nil // the member list is behind
	}
	renewed.Member.Key, renewed.Serving.Key = own.Member.Key, own.Serving.Key
	_, errOpen := renewed.Open()
	text, errText := renewed.Marshal()
	present, errRead := fileutil.ReadText(path)
	if err := cmp.Or(errOpen, errText, errRead); err != nil {
		return err
	}
	if now, err := joinfile.Parse(present); err != nil || now.Member.Key != own.Member.Key {
		return err // an admin is just replacing it
	}
	return fileutil.Rewrite(path, text)
}
