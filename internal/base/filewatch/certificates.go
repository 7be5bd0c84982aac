package filewatch

import (
	"bytes"
	"crypto/x509"
	"errors"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	certutil "k8s.io/client-go/util/cert"
)

// CheckBundle refuses a PEM file of which a parser would silently use only a part.
func CheckBundle(bundle []byte) error {
	certificates, err := certutil.ParseCertsPEM(bundle)
	if err != nil {
		return err
	}
	if len(certificates) != bytes.Count(bundle, []byte("BEGIN CERTIFICATE")) {
		return errors.New("one of its PEM certificates is damaged")
	}
	return nil
}

// Authorities is a bundle of CAs, in the form that the upstream server takes.
type Authorities struct {
	*Value[dynamiccertificates.CAContentProvider]
}

// LoadAuthorities follows a PEM file.
func LoadAuthorities(w *Watcher, file File) (*Authorities, error) {
	value, err := Load(w, func(contents [][]byte) (dynamiccertificates.CAContentProvider, error) {
		if err := CheckBundle(contents[0]); err != nil {
			return nil, err
		}
		return dynamiccertificates.NewStaticCAContent(file.Flag, contents[0])
	}, file)
	if err != nil {
		return nil, err
	}
	return &Authorities{value}, nil
}

// Name implements dynamiccertificates.CAContentProvider.
func (a *Authorities) Name() string { return a.Get().Name() }

// CurrentCABundleContent implements dynamiccertificates.CAContentProvider.
func (a *Authorities) CurrentCABundleContent() []byte { return a.Get().CurrentCABundleContent() }

// VerifyOptions implements dynamiccertificates.CAContentProvider.
func (a *Authorities) VerifyOptions() (x509.VerifyOptions, bool) { return a.Get().VerifyOptions() }

// AddListener implements dynamiccertificates.Notifier.
func (a *Authorities) AddListener(l dynamiccertificates.Listener) { a.OnChange(l.Enqueue) }

// KeyPair is a certificate with its key, in the form that the upstream server takes.
type KeyPair struct {
	*Value[dynamiccertificates.CertKeyContentProvider]
}

// LoadKeyPair follows two PEM files. It takes up a change only once they match again.
func LoadKeyPair(w *Watcher, certificate, key File) (*KeyPair, error) {
	value, err := Load(w, func(contents [][]byte) (dynamiccertificates.CertKeyContentProvider, error) {
		return dynamiccertificates.NewStaticCertKeyContent(certificate.Flag, contents[0], contents[1])
	}, certificate, key)
	if err != nil {
		return nil, err
	}
	return &KeyPair{value}, nil
}

// Name implements dynamiccertificates.CertKeyContentProvider.
func (p *KeyPair) Name() string { return p.Get().Name() }

// CurrentCertKeyContent implements dynamiccertificates.CertKeyContentProvider.
func (p *KeyPair) CurrentCertKeyContent() (chain, key []byte) { return p.Get().CurrentCertKeyContent() }

// AddListener implements dynamiccertificates.Notifier.
func (p *KeyPair) AddListener(l dynamiccertificates.Listener) { p.OnChange(l.Enqueue) }
