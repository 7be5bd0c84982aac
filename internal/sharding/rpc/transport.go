package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// A shard that is paused or cut off is given up on after about twice patience.
const (
	patience    = 2 * time.Second
	idleTimeout = time.Minute
)

// ErrRemoved is the cause of an outage that will not end: the shard's Shard has been deleted.
var ErrRemoved = errors.New("it has been removed from the installation")

// ErrExpired is the cause of an outage that lasts until another member gets a new join file.
var ErrExpired = errors.New("expired")

// link is the connections to one shard, made with one set of credentials.
type link struct {
	identity  *joinfile.Identity
	transport *http.Transport
}

// Outage returns the error that says that a shard cannot be used.
func Outage(shard string, cause error) error {
	return &kv.Outage{Of: fmt.Sprintf("the shard %q", shard), Cause: cause}
}

// Send sends a request to a shard, whatever host its URL names. Only a shard with that name can answer.
func (p *Peers) Send(shard string, req *http.Request) (*http.Response, error) {
	address, err := p.address(req, shard)
	if err != nil {
		return nil, err
	}
	req.URL.Scheme, req.URL.Host = address.Scheme, address.Host
	transport := p.link(shard)
	if req.Header.Get("Upgrade") != "" {
		transport = forUpgrade(transport)
	}
	response, err := transport.RoundTrip(req)
	if cause := req.Context().Err(); err != nil && cause != nil {
		return nil, cause
	}
	p.note(shard, err == nil)
	if err != nil {
		return nil, Outage(shard, nameExpiry(err))
	}
	if expired := p.identity().RefuseExpired(); expired != nil && response.StatusCode == http.StatusUnauthorized {
		_ = response.Body.Close() // it only says the same
		return nil, &kv.Outage{Of: fmt.Sprintf("the %s %q", p.Self.Role, p.Self.Name), Cause: expired}
	}
	return response, nil
}

// forUpgrade returns a transport for one request that takes over its connection, which HTTP/2 does not allow.
func forUpgrade(shared *http.Transport) *http.Transport {
	own := shared.Clone()
	own.Protocols, own.TLSClientConfig.NextProtos = &http.Protocols{}, nil
	own.Protocols.SetHTTP1(true)
	own.MaxIdleConnsPerHost = -1
	return own
}

// nameExpiry says whose certificate has run out, if that is why it could not be verified.
func nameExpiry(err error) error {
	invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
	if !ok || invalid.Reason != x509.Expired || time.Now().Before(invalid.Cert.NotAfter) {
		return err
	}
	id, errID := joinfile.IDOf(invalid.Cert)
	if errID != nil {
		return err
	}
	return fmt.Errorf("the join file of the %s %w at %s: run coppice invite %[1]s again",
		id, ErrExpired, invalid.Cert.NotAfter.Format(time.RFC3339))
}

func (p *Peers) address(req *http.Request, shard string) (*url.URL, error) {
	if shard == joinfile.Root.Name {
		return url.Parse(p.identity().RootURL)
	}
	if p.MemberList().Shards[shard] == "" && !p.MemberList().Removed(shard) {
		if err := p.Refresh(req.Context()); err != nil {
			return nil, err
		}
	}
	switch text, known := p.MemberList().Shards[shard]; {
	case !known:
		return nil, Outage(shard, errors.New("it has not joined"))
	case text == "":
		return nil, Outage(shard, ErrRemoved)
	default:
		return url.Parse(text)
	}
}

func (p *Peers) link(shard string) *http.Transport {
	identity := p.identity()
	p.mu.Lock()
	defer p.mu.Unlock()
	if current := p.links[shard]; current != nil {
		if current.identity == identity {
			return current.transport
		}
		current.transport.CloseIdleConnections()
	}
	id := joinfile.ID{Role: joinfile.Shard, Name: shard}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			return dial(ctx, net.DefaultResolver, network, address)
		},
		TLSClientConfig: &tls.Config{
			MinVersion: tls.VersionTLS13, ServerName: id.ServerName(), RootCAs: identity.Members,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &identity.Certificate, nil },
			VerifyConnection:     func(state tls.ConnectionState) error { return p.refuseRevoked(id, state.PeerCertificates[0]) },
		},
		TLSHandshakeTimeout: patience, IdleConnTimeout: idleTimeout, DisableCompression: true,
		ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: patience, PingTimeout: patience},
	}
	p.links[shard] = &link{identity, transport}
	return transport
}

// Close gives up the connections. Those in use last until their requests end, and later requests make new ones.
func (p *Peers) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		go l.transport.CloseIdleConnections() // it may write to the network
	}
	clear(p.links)
}
