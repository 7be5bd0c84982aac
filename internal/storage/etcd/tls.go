package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"google.golang.org/grpc/credentials"
	certutil "k8s.io/client-go/util/cert"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// loadTLS reads the files as they are now.
func (e External) loadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.CAFile != "" {
		bundle, err := fileutil.ReadText(e.CAFile)
		if err == nil {
			config.RootCAs, err = certutil.NewPoolFromBytes(bundle)
		}
		if err != nil {
			return nil, fmt.Errorf("--etcd-cafile: %w", err)
		}
	}
	if e.CertFile != "" {
		chain, chainErr := fileutil.ReadText(e.CertFile)
		key, keyErr := fileutil.ReadText(e.KeyFile)
		pair, pairErr := tls.X509KeyPair(chain, key)
		if err := cmp.Or(chainErr, keyErr, pairErr); err != nil {
			return nil, fmt.Errorf("--etcd-certfile and --etcd-keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// rereading reads the files for each new connection, so that a rotation needs no restart.
type rereading struct {
	credentials.TransportCredentials
	external External
}

func (r rereading) ClientHandshake(ctx context.Context, authority string, plain net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config, err := r.external.loadTLS()
	if err != nil {
		return nil, nil, err
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, plain)
}

func (r rereading) Clone() credentials.TransportCredentials { return r }
