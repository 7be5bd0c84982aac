package durability

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestAPrefixInsideAnotherIsRefused(t *testing.T) {
	t.Parallel()
	address := "--etcd-servers=" + kit.Etcd(t)
	file := save(t, kit.StartProcess(t, address))
	kit.Contains(t, refusedStart(t, t.TempDir(), address, "--etcd-prefix=/coppice/east/one"), `lies inside "/coppice/"`)
	kit.Contains(t, coppice(t, 1, "restore", file, address, "--etcd-prefix=/coppice/east"), `lies inside "/coppice/"`)
	coppice(t, 0, "restore", file, address, "--etcd-prefix=/coppice-east/one")
	kit.Contains(t, refusedStart(t, t.TempDir(), address, "--etcd-prefix=/coppice-east"), "choose another with --etcd-prefix")
}

// hugeEngine reports that 100 GiB are in use.
type hugeEngine struct{ kv.Engine }

func (e hugeEngine) Space(ctx context.Context) (used, quota int64, err error) {
	_, quota, err = e.Engine.Space(ctx)
	return 100 << 30, quota, err
}

func TestAnEtcdWithNoQuotaIsNeverFull(t *testing.T) {
	t.Parallel()
	engine := hugeEngine{kvtest.Connect(t, kit.EtcdWithQuota(t, -1))}
	db := kvtest.Open(t, engine, kv.Options{})
	_, err := db.Update(t.Context(), func(tx *kv.Tx) error {
		tx.Grows()
		tx.Put(kv.Indexes.Key("a"), nil)
		return nil
	})
	if err != nil || db.Quota() != 8<<30 {
		t.Errorf("the write has ended with %v, and tenants share %d bytes", err, db.Quota())
	}
}

func TestABackupHoldsOffAnotherShardsCompaction(t *testing.T) {
	t.Parallel()
	address := kit.Etcd(t)
	east := kvtest.Open(t, kvtest.Connect(t, address), kv.Options{Prefix: "/east"})
	west := kvtest.Open(t, kvtest.Connect(t, address), kv.Options{Prefix: "/west"})
	kit.Must(t, east.Dump(t.Context(), func(kv.Dump) error {
		_, err := west.Update(t.Context(), func(tx *kv.Tx) error {
			tx.Put(kv.Indexes.Key("a"), nil)
			return nil
		})
		kit.Must(t, err)
		if !errors.Is(scrub(t, west), kv.ErrHeld) {
			t.Error("the other shard compacts during the backup")
		}
		return nil
	}))
	kit.Must(t, scrub(t, west))
}

func scrub(t *testing.T, db *kv.DB) error {
	_, err := db.Scrub(t.Context())
	return err
}

// watchedEtcd counts its defragmentations, and gives no status while busy is set.
type watchedEtcd struct {
	url          string
	busy         atomic.Bool
	defragmented atomic.Int32
}

func newEtcd(t *testing.T) *watchedEtcd {
	e := &watchedEtcd{}
	e.url = kit.Etcd(t,
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			switch request.(type) {
			case *etcdserverpb.DefragmentRequest:
				e.defragmented.Add(1)
			case *etcdserverpb.StatusRequest:
				if e.busy.Load() {
					return nil, errors.New("busy")
				}
			}
			return handle(ctx, request)
		}))
	return e
}

func (e *watchedEtcd) raiseAlarm(t *testing.T) {
	_, err := etcdserverpb.NewMaintenanceClient(kvtest.Client(t, e.url).ActiveConnection()).Alarm(t.Context(),
		&etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: 1})
	kit.Must(t, err)
}

func TestNoMemberIsDefragmentedWhileAnotherDoesNotAnswer(t *testing.T) {
	t.Parallel()
	members := []*watchedEtcd{newEtcd(t), newEtcd(t), newEtcd(t)}
	var external etcd.External
	for _, member := range members {
		member.raiseAlarm(t)
		external.Servers = append(external.Servers, member.url)
	}
	reclaim := func(busy *watchedEtcd) (defragmented int32, _ error) {
		connection, err := etcd.Connect(t.Context(), external)
		kit.Must(t, err)
		busy.busy.Store(true)
		err = errors.Join(connection.Reclaim(t.Context()), connection.Close())
		busy.busy.Store(false)
		for _, member := range members {
			defragmented += member.defragmented.Load()
		}
		return defragmented, err
	}
	if count, err := reclaim(members[1]); err == nil || count != 0 {
		t.Errorf("beside a busy member, %d were defragmented: %v", count, err)
	}
	if count, err := reclaim(&watchedEtcd{}); err != nil || count != 3 {
		t.Errorf("%d members were defragmented: %v", count, err)
	}
}

// countedReclaims makes no room, and counts how often it is asked to.
type countedReclaims struct {
	kv.Engine
	count *atomic.Int32
}

func (e countedReclaims) Reclaim(context.Context) error {
	e.count.Add(1)
	return nil
}

func TestOnlyTheLeaderDefragments(t *testing.T) {
	t.Parallel()
	member := newEtcd(t)
	var reclaims [2]atomic.Int32
	var replicas [2]*kv.DB
	for i := range replicas {
		engine := countedReclaims{kvtest.Connect(t, member.url), &reclaims[i]}
		replicas[i] = kvtest.Open(t, engine, kv.Options{})
	}
	leads, ended := make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(ended)
		replicas[0].Lead(t.Context(), func(ctx context.Context, _ kv.Term) {
			leads <- struct{}{}
			<-ctx.Done()
		})
	}()
	t.Cleanup(func() { <-ended })
	<-leads
	member.raiseAlarm(t)
	// Only the other replica is asked to write.
	kit.Eventually(t, func() error {
		_, err := replicas[1].Update(t.Context(), func(tx *kv.Tx) error {
			tx.Put(kv.Indexes.Key("a"), nil)
			return nil
		})
		if count := reclaims[0].Load(); count < 2 {
			return fmt.Errorf("the leader has made room %d times, and the write has ended with %w", count, err)
		}
		return nil
	})
	if count := reclaims[1].Load(); count > 0 {
		t.Errorf("the other replica has defragmented %d times", count)
	}
}

func TestAnEtcdUserWhoCannotCompactIsRefused(t *testing.T) {
	t.Parallel()
	authority, err := pki.NewAuthority("etcd")
	kit.Must(t, err)
	as := func(user string) etcd.External {
		pair, err := authority.Issue(pki.Request{Name: user, Hosts: []string{"127.0.0.1"}, Client: true})
		kit.Must(t, err)
		return etcd.External{
			CAFile: kit.WriteFile(t, "ca", string(authority.Cert)), CertFile: kit.WriteFile(t, "cert", string(pair.Cert)),
			KeyFile: kit.WriteFile(t, "key", string(pair.Key)),
		}
	}
	root := as("root")
	root.Servers = []string{kit.EtcdWith(t, func(config *embed.Config) {
		tls := &config.ClientTLSInfo
		tls.TrustedCAFile, tls.CertFile, tls.KeyFile, tls.ClientCertAuth = root.CAFile, root.CertFile, root.KeyFile, true
	})}
	client, err := root.Client()
	kit.Must(t, err)
	must := func(_ any, err error) {
		t.Helper()
		kit.Must(t, err)
	}
	ctx := t.Context()
	for _, name := range []string{"root", "confined"} {
		must(client.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true}))
		must(client.RoleAdd(ctx, name))
		must(client.UserGrantRole(ctx, name, name))
	}
	must(client.RoleGrantPermission(ctx, "confined", "/coppice/", "/coppice0", clientv3.PermissionType(clientv3.PermReadWrite)))
	must(client.AuthEnable(ctx))
	kit.Must(t, client.Close())

	flags := func(user etcd.External) []string {
		return []string{
			"--etcd-servers", root.Servers[0], "--etcd-cafile", user.CAFile,
			"--etcd-certfile", user.CertFile, "--etcd-keyfile", user.KeyFile,
		}
	}
	kit.Contains(t, refusedStart(t, t.TempDir(), flags(as("confined"))...),
		"does not let this user compact", "--etcd-compaction-interval=0")
	server := kit.StartProcess(t, append(flags(as("confined")), "--etcd-compaction-interval=0")...)
	server.Admin.Create(secret("a")).OK()
	save(t, server)
	restart(t, server, append(flags(root), "--etcd-compaction-interval=5m")...)
	server.Admin.Get(secrets + "/a").OK()
}
