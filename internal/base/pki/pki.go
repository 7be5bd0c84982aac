package pki

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"encoding/pem"
	"math/big"
	"net"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	// DefaultLifetime is that of an authority, and of a certificate that names none.
	DefaultLifetime = 10 * 365 * 24 * time.Hour
	// clockSkew lets a client whose clock is behind accept a new certificate.
	clockSkew = time.Hour
	// randomBits end each serial number. The time of issue, in nanoseconds, comes before them.
	randomBits = 64
)

// Pair is a certificate and its key, as PEM.
type Pair struct {
	Cert []byte `json:"cert"`
	Key  []byte `json:"key"`
}

// NewAuthority returns a self-signed CA.
func NewAuthority(name string) (Pair, error) {
	return issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, DefaultLifetime, nil)
}

// Request says what a certificate is for.
type Request struct {
	Name   string
	Groups []string
	// Hosts are the names and addresses under which it can serve.
	Hosts []string
	// Client lets it identify a caller.
	Client bool
	// Lifetime is DefaultLifetime if it is zero.
	Lifetime time.Duration
}

// Issue has the authority certify a new key.
func (authority Pair) Issue(request Request) (Pair, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: request.Name, Organization: request.Groups}}
	if len(request.Hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if request.Client {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	for _, host := range request.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return issue(template, cmp.Or(request.Lifetime, DefaultLifetime), &authority)
}

// IssueServer has the authority certify host names and addresses.
func (authority Pair) IssueServer(hosts ...string) (Pair, error) {
	return authority.Issue(Request{Name: "coppice", Hosts: hosts})
}

// IssueClient has the authority certify a user.
func (authority Pair) IssueClient(user string, groups ...string) (Pair, error) {
	return authority.Issue(Request{Name: user, Groups: groups, Client: true})
}

// Renew certifies the key of a certificate again, with its names and its lifetime. That may be another authority's.
// The time of issue stays, so that whatever has revoked the old one revokes the new one too.
func (authority Pair) Renew(old *x509.Certificate) ([]byte, error) {
	template := &x509.Certificate{
		RawSubject: old.RawSubject, SubjectKeyId: old.SubjectKeyId, DNSNames: old.DNSNames, IPAddresses: old.IPAddresses,
		KeyUsage: old.KeyUsage, ExtKeyUsage: old.ExtKeyUsage, IsCA: old.IsCA, BasicConstraintsValid: old.BasicConstraintsValid,
	}
	parsed, err := tls.X509KeyPair(authority.Cert, authority.Key)
	if err != nil {
		return nil, err
	}
	return sign(template, IssuedAt(old), lifetimeOf(old), old.PublicKey, parsed)
}

func lifetimeOf(certificate *x509.Certificate) time.Duration {
	return certificate.NotAfter.Sub(certificate.NotBefore) - clockSkew
}

// Due reports whether a certificate of this package is in the last third of its life.
func Due(certificate *x509.Certificate) bool {
	return time.Until(certificate.NotAfter) < lifetimeOf(certificate)/3
}

// IssuedAt returns when this package first certified a key, more exactly than its NotBefore does.
func IssuedAt(certificate *x509.Certificate) time.Time {
	return time.Unix(0, new(big.Int).Rsh(certificate.SerialNumber, randomBits).Int64())
}

func issue(template *x509.Certificate, lifetime time.Duration, authority *Pair) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if authority != nil {
		if signer, err = tls.X509KeyPair(authority.Cert, authority.Key); err != nil {
			return Pair{}, err
		}
	}
	certificate, errSign := sign(template, time.Now(), lifetime, key.Public(), signer)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Pair{certificate, keyPEM}, cmp.Or(errSign, err)
}

func sign(template *x509.Certificate, issued time.Time, lifetime time.Duration, key crypto.PublicKey, by tls.Certificate) ([]byte, error) {
	now, random := time.Now(), make([]byte, randomBits/8)
	_, _ = rand.Read(random) // never fails
	template.SerialNumber = new(big.Int).SetBytes(append(binary.BigEndian.AppendUint64(nil, uint64(issued.UnixNano())), random...))
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(lifetime)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, template, by.Leaf, key, by.PrivateKey)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), err
}
