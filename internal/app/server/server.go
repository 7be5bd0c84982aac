package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// drainTimeout is how long open requests may take once the server is stopping.
const drainTimeout = 20 * time.Second

// Server is a running Coppice.
type Server struct {
	// URL reaches it, and KubeconfigPath holds the admin's credentials.
	URL, KubeconfigPath string

	db      *kv.DB
	closers []func() error
	// draining is closed when Close begins.
	draining chan struct{}
}

func newServer() *Server { return &Server{draining: make(chan struct{})} }

// Start returns once the server answers. After an error nothing is left running.
func Start(ctx context.Context, options Options) (*Server, error) {
	if err := inputlimit.BoundLibraries(); err != nil {
		return nil, err
	}
	s := newServer()
	if err := s.start(ctx, &options); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close lets open requests finish, ends watches, and then stops everything else.
func (s *Server) Close() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		errs = append(errs, closer())
	}
	s.closers = nil
	return errors.Join(errs...)
}

// RolledBack is closed when the server can no longer serve, and has to be closed. See kv.ErrRolledBack.
func (s *Server) RolledBack() <-chan struct{} {
	if s.db == nil {
		return nil
	}
	return s.db.RolledBack()
}

// onClose adds to what Close does, last first.
func (s *Server) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// background runs a function until the server closes.
func (s *Server) background(ctx context.Context, run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(ctx)
	}()
	s.onClose(func() error {
		cancel()
		<-done
		return nil
	})
}

// start writes nothing until the flags, the users' files, the port and the directories have all proved good.
func (s *Server) start(ctx context.Context, o *Options) error {
	credentials, err := loadCredentials(o, joinfile.Shard)
	if err != nil {
		return err
	}
	s.background(ctx, credentials.sources.Run)
	keys, err := s.loadKeys(ctx, o.encryptionFiles())
	if err != nil {
		return err
	}
	listener, err := s.listen(ctx, o, credentials)
	if err != nil {
		return err
	}
	if err := s.openStore(ctx, o); err != nil {
		return err
	}
	stopping := make(chan struct{})
	p := parts{
		credentials: credentials, keys: keys, local: &object.Store{DB: s.db, Transformer: keys.Transformer},
		jobs: jobs.NewQueue(), stopping: stopping,
	}
	if p.shardIdentity, err = membership.ReadShardIdentity(s.db.Read(ctx), credentials.memberFiles.given()); err != nil {
		return err
	}
	if p.settings, err = shardSettings(o, credentials, keys); err != nil {
		return err
	}
	if err := s.claimStore(ctx, o, p); err != nil {
		return err
	}
	certificate := credentials.certificate
	if credentials.memberFiles.given() == nil {
		authority, err := credentials.memberFiles.found(ctx, o, p.local, s.URL)
		if err == nil {
			err = certificate.issue(o, authority, s.URL)
		}
		if err != nil {
			return err
		}
	}
	if p.admins, err = loadAdmins(o); err != nil {
		return err
	}

	handler, err := s.assemble(ctx, o, p)
	if err != nil {
		return err
	}
	s.KubeconfigPath = o.KubeconfigPath
	if err := p.admins.save(o, s.URL, certificate.rootCA()); err != nil {
		return err
	}
	certificate.onChange(func() {
		if err := p.admins.save(o, s.URL, certificate.rootCA()); err != nil {
			klog.ErrorS(err, "The admin's kubeconfig still has the former CA")
		}
	})
	return s.serve(ctx, o, listener, credentials, handler, stopping)
}

// claimStore refuses a store, or an installation, that this server does not fit, and only then writes to it.
func (s *Server) claimStore(ctx context.Context, o *Options, p parts) error {
	file, shareable := p.memberFiles.given(), p.memberFiles.isRoot() && !o.embedsEtcd()
	if shareable && !o.TakeOver {
		if err := membership.RequireOwner(s.db.Read(ctx), file); err != nil {
			return err
		}
	}
	if err := p.keys.Fit(s.db.Read(ctx)); err != nil {
		return err
	}
	toRoot := func() *rpc.Peers { return s.closeWithServer(rpc.New(p.memberFiles.identity, rpc.NoRefresh)) }
	save, err := p.settings.agree(ctx, s.db, toRoot, p.shardIdentity != nil)
	if err != nil {
		return err
	}
	keeper, err := encryption.Open(ctx, p.keys, p.local, p.jobs)
	if err != nil {
		return err
	}
	s.background(ctx, keeper.Run)
	if shareable {
		if err := membership.Own(ctx, s.db, file, o.TakeOver); err != nil && !errors.Is(err, kv.ErrFull) {
			return err
		}
	}
	return s.recordSettings(ctx, p.credentials, save)
}

// serve shows members the member's certificate, for which they ask by name, and everyone else the serving one.
func (s *Server) serve(
	ctx context.Context, o *Options, listener net.Listener, c *credentials, handler http.Handler, stopping chan struct{},
) error {
	s.background(ctx, c.files.Run)
	s.background(ctx, c.warnOfExpiry)
	asMember := credential{memberFiles: c.memberFiles}
	serving := genericserver.SecureServingInfo{
		Listener: apiserver.CloseStalled(listener), Cert: c.certificate.serving,
		SNICerts: []dynamiccertificates.SNICertKeyContentProvider{asMember},
		ClientCA: c.sources.ClientCA(asMember), MinTLSVersion: tls.VersionTLS12, HTTP2MaxStreamsPerConnection: 1000,
	}
	drained, _, err := serving.Serve(handler, drainTimeout, stopping)
	if err != nil {
		close(stopping)
		return err
	}
	s.onClose(func() error {
		// A load balancer goes on sending requests until it has noticed.
		close(s.draining)
		time.Sleep(o.ShutdownDelay)
		close(stopping)
		<-drained
		return nil
	})
	return nil
}

func (s *Server) listen(ctx context.Context, o *Options, c *credentials) (net.Listener, error) {
	address := net.JoinHostPort(o.BindAddress, strconv.Itoa(o.SecurePort))
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is in use: stop what listens there, or choose another --secure-port", address)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", address, err)
	}
	s.onClose(func() error {
		if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
			return err
		}
		return nil
	})

	bound := listener.Addr().(*net.TCPAddr)
	host, port := bound.IP.String(), strconv.Itoa(bound.Port)
	published := host
	if bound.IP.IsUnspecified() {
		host, published = "127.0.0.1", hostAddress()
	}
	s.URL = "https://" + net.JoinHostPort(host, port)
	o.BaseURL = cmp.Or(o.BaseURL, "https://"+net.JoinHostPort(published, port))
	if file := c.memberFiles.given(); file != nil && !c.certificate.covers(s.URL) {
		s.URL = file.URL
	}
	return listener, nil
}

// lock claims a directory for this process. The kernel lets go if the process dies.
func (s *Server) lock(directory, name, flag string) error {
	if err := os.MkdirAll(directory, fileutil.PrivateDirMode); err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	file, err := fileutil.TryLockFile(filepath.Join(directory, name), os.O_WRONLY|os.O_CREATE, fileutil.PrivateFileMode)
	if errors.Is(err, fileutil.ErrLocked) {
		return fmt.Errorf("the directory %s is in use by another Coppice: stop that one, or choose another %s", directory, flag)
	} else if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	s.onClose(file.Close)
	return nil
}

const rootLock, etcdLock = ".lock", ".etcd-lock"

func (s *Server) lockDirectories(o *Options) error {
	if err := s.lock(o.RootDirectory, rootLock, "--root-directory"); err != nil || !o.embedsEtcd() {
		return err
	}
	return s.lock(o.EtcdDirectory, etcdLock, "--embedded-etcd-directory")
}

func (s *Server) openStore(ctx context.Context, o *Options) error {
	engine, err := s.connect(ctx, o)
	if err != nil {
		return err
	}
	if s.db, err = kv.Open(ctx, engine, o.Store); err != nil {
		return err
	}
	s.onClose(func() error {
		s.db.Close()
		return nil
	})
	return nil
}

func (s *Server) connect(ctx context.Context, o *Options) (engine etcd.Engine, err error) {
	if o.embedsEtcd() {
		err = requireWhole(o)
	} else if engine, err = etcd.Connect(ctx, o.Etcd); err == nil {
		s.onClose(engine.Close)
	}
	if err != nil {
		return nil, err
	}
	if err := s.lockDirectories(o); err != nil || engine != nil {
		return engine, err
	}
	if engine, err = etcd.Embed(ctx, o.EtcdDirectory, cmp.Or(o.Etcd.Quota, etcd.DefaultEmbeddedQuota)); err == nil {
		s.onClose(engine.Close)
	}
	return engine, err
}
