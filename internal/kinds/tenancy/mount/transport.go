package mount

import (
	"crypto/tls"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/lru"
)

const (
	// Only the warmTargets that were used last keep idle connections, idlePerTarget each.
	warmTargets   = 128
	idlePerTarget = 8
	idleTimeout   = 30 * time.Second

	handshakeTimeout = 10 * time.Second
	headerTimeout    = time.Minute
	maxHeaderBytes   = 64 << 10
)

func newTransports() *lru.Cache {
	return lru.NewWithEvictionFunc(warmTargets, func(_ lru.Key, transport any) { transport.(*http.Transport).CloseIdleConnections() })
}

// transportTo returns one that always checks the target's certificate, uses no proxy, and speaks HTTP/1.1, which can be upgraded.
func (m *Mounts) transportTo(target *resolved, version string) (*http.Transport, error) {
	if warm, found := m.transports.Get(version); found {
		return warm.(*http.Transport), nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: target.authorities, ServerName: target.serverName}
	if certificate := target.credential[corev1.TLSCertKey]; len(certificate) > 0 {
		pair, err := tls.X509KeyPair(certificate, target.credential[corev1.TLSPrivateKeyKey])
		if err != nil {
			return nil, apierrors.NewServiceUnavailable("Not available. The client certificate of the mount cannot be used: " + err.Error())
		}
		config.Certificates = []tls.Certificate{pair}
	}
	clients := m.deps.Egress.Tenants
	if target.trusted {
		clients = m.deps.Egress.Trusted
	}
	transport := &http.Transport{
		DialContext: clients.DialContext, TLSClientConfig: config, DisableCompression: true,
		TLSHandshakeTimeout: handshakeTimeout, ResponseHeaderTimeout: headerTimeout, MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConnsPerHost: idlePerTarget, IdleConnTimeout: idleTimeout,
	}
	m.transports.Add(version, transport)
	return transport, nil
}
