package server

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/auth/reload"
	"github.com/coppice-dev/coppice/internal/files"
	"github.com/coppice-dev/coppice/internal/pki"
)

// certificate is what the server shows its clients, and what they should trust.
type certificate struct {
	// serving is nil until one has been loaded or issued.
	serving dynamiccertificates.CertKeyContentProvider
	// named is --root-ca-file, and authority the server's own CA. Either may be nil.
	named     *reload.Authorities
	authority []byte
}

func loadCertificate(o *Options, w *reload.Watcher) (_ *certificate, err error) {
	c := &certificate{}
	if o.RootCAFile != "" {
		if c.named, err = reload.LoadAuthorities(w, reload.File{Flag: "--root-ca-file", Path: o.RootCAFile}); err != nil {
			return nil, err
		}
	}
	if o.TLSCertFile != "" {
		c.serving, err = reload.LoadKeyPair(w, reload.File{Flag: "--tls-cert-file", Path: o.TLSCertFile}, reload.File{Flag: "--tls-private-key-file", Path: o.TLSKeyFile})
	}
	return c, err
}

// rootCA returns what clients should trust at present. Tenants read it, so it
// has only certificates, even if a file also holds a key.
func (c *certificate) rootCA() []byte {
	var source []byte
	if c.named != nil {
		source = c.named.CurrentCABundleContent()
	} else if c.authority == nil {
		source, _ = c.serving.CurrentCertKeyContent()
	}
	var bundle []byte
	for block, rest := pem.Decode(source); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == certutil.CertificateBlockType {
			bundle = append(bundle, pem.EncodeToMemory(block)...)
		}
	}
	return append(bundle, c.authority...)
}

// onChange calls listener whenever rootCA may have changed.
func (c *certificate) onChange(listener func()) {
	if c.named != nil {
		c.named.OnChange(listener)
	} else if pair, reloads := c.serving.(*reload.KeyPair); reloads {
		pair.OnChange(listener)
	}
}

// issue makes a certificate for the present addresses, unless one was loaded. The
// authority is kept, so kubeconfigs stay good when the addresses change.
func (c *certificate) issue(o *Options, urls ...string) error {
	if c.serving != nil {
		return nil
	}
	authority, err := loadAuthority(o.RootDirectory)
	if err != nil {
		return err
	}
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	for _, text := range append(urls, o.BaseURL, o.ExternalURL, o.VirtualWorkspaceURL) {
		if u, err := url.Parse(text); err == nil && !slices.Contains(hosts, u.Hostname()) {
			hosts = append(hosts, u.Hostname())
		}
	}
	serving, err := authority.IssueServer(hosts...)
	if err != nil {
		return fmt.Errorf("cannot use ca.crt and ca.key in %s (delete both to get a new authority): %w", o.RootDirectory, err)
	}
	// With the authority after it, the file also serves as a CA bundle, as kcp's does.
	serving.Cert = append(serving.Cert, authority.Cert...)
	if err := savePair(o.RootDirectory, "apiserver", serving); err != nil {
		return err
	}
	c.authority = authority.Cert
	c.serving, err = dynamiccertificates.NewStaticCertKeyContent("serving", serving.Cert, serving.Key)
	return err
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
