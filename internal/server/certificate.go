package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/files"
	"github.com/coppice-dev/coppice/internal/pki"
)

// certificate is what the server shows its clients.
type certificate struct {
	dynamiccertificates.CertKeyContentProvider
	// rootCA returns what they should trust.
	rootCA func() []byte
}

// loadCertificate returns nil if the options name none.
func loadCertificate(o *Options) (*certificate, error) {
	if o.TLSCertFile == "" {
		return nil, nil
	}
	chain, err := files.ReadText(o.TLSCertFile)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file: %w", err)
	}
	key, err := files.ReadText(o.TLSKeyFile)
	if err != nil {
		return nil, fmt.Errorf("--tls-private-key-file: %w", err)
	}
	content, err := dynamiccertificates.NewStaticCertKeyContent("serving", chain, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file and --tls-private-key-file: %w", err)
	}
	return &certificate{content, func() []byte { return chain }}, nil
}

// makeCertificate issues a certificate for the present addresses. The authority
// is kept, so kubeconfigs stay good when the addresses change.
func makeCertificate(o *Options, urls ...string) (*certificate, error) {
	authority, err := loadAuthority(o.RootDirectory)
	if err != nil {
		return nil, err
	}
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	for _, text := range append(urls, o.BaseURL, o.ExternalURL, o.VirtualWorkspaceURL) {
		if u, err := url.Parse(text); err == nil && !slices.Contains(hosts, u.Hostname()) {
			hosts = append(hosts, u.Hostname())
		}
	}
	serving, err := authority.IssueServer(hosts...)
	if err != nil {
		return nil, fmt.Errorf("cannot use ca.crt and ca.key in %s (delete both to get a new authority): %w", o.RootDirectory, err)
	}
	// With the authority after it, the file also serves as a CA bundle, as kcp's does.
	serving.Cert = append(serving.Cert, authority.Cert...)
	if err := savePair(o.RootDirectory, "apiserver", serving); err != nil {
		return nil, err
	}
	content, err := dynamiccertificates.NewStaticCertKeyContent("serving", serving.Cert, serving.Key)
	return &certificate{content, func() []byte { return authority.Cert }}, err
}

func loadAuthority(directory string) (authority pki.Pair, err error) {
	authority.Cert, err = files.ReadText(filepath.Join(directory, "ca.crt"))
	if errors.Is(err, fs.ErrNotExist) {
		if authority, err = pki.NewAuthority("coppice-ca"); err == nil {
			err = savePair(directory, "ca", authority)
		}
	} else if err == nil {
		authority.Key, err = files.ReadText(filepath.Join(directory, "ca.key"))
	}
	return authority, err
}

// savePair writes the key first, so that a certificate on disk always has one.
func savePair(directory, name string, pair pki.Pair) error {
	if err := files.WritePrivate(filepath.Join(directory, name+".key"), pair.Key); err != nil {
		return err
	}
	return files.WritePrivate(filepath.Join(directory, name+".crt"), pair.Cert)
}

// hostAddress guesses how others reach a server that listens on every address.
func hostAddress() string {
	ip, err := utilnet.ChooseHostInterface()
	if err == nil {
		return ip.String()
	}
	klog.InfoS("Found no default route; set --shard-base-url to publish another address than loopback", "err", err)
	return "127.0.0.1"
}
