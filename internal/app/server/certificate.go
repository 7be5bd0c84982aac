package server

import (
	"encoding/pem"
	"net/url"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// certificate is what the server shows its clients, and what they should trust.
type certificate struct {
	// serving is nil until one has been loaded or issued.
	serving dynamiccertificates.CertKeyContentProvider
	// named is --root-ca-file, and authority the server's own CA. Either may be nil.
	named     *filewatch.Authorities
	authority []byte
}

func loadCertificate(o *Options, m *memberFiles, w *filewatch.Watcher) (_ *certificate, err error) {
	c := &certificate{}
	if o.RootCAFile != "" {
		if c.named, err = filewatch.LoadAuthorities(w, filewatch.File{Flag: "--root-ca-file", Path: o.RootCAFile}); err != nil {
			return nil, err
		}
	}
	if o.TLSCertFile != "" {
		c.serving, err = filewatch.LoadKeyPair(w, filewatch.File{Flag: "--tls-cert-file", Path: o.TLSCertFile}, filewatch.File{
			Flag: "--tls-private-key-file", Path: o.TLSKeyFile,
		})
	} else if file := m.given(); file != nil {
		c.serving, c.authority = credential{m, true}, []byte(file.Serving.Authority)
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
	} else if pair, reloads := c.serving.(*filewatch.KeyPair); reloads {
		pair.OnChange(listener)
	}
}

// issue makes a certificate for the present addresses, unless one was loaded. The
// authority is kept, so kubeconfigs stay good when the addresses change.
func (c *certificate) issue(o *Options, authority pki.Pair, urls ...string) error {
	if c.serving != nil {
		return nil
	}
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	for _, text := range append(urls, o.BaseURL, o.ExternalURL, o.VirtualWorkspaceURL) {
		if u, err := url.Parse(text); err == nil && !slices.Contains(hosts, u.Hostname()) {
			hosts = append(hosts, u.Hostname())
		}
	}
	serving, err := authority.IssueServer(hosts...)
	if err != nil {
		return err
	}
	// With the authority after it, the file also serves as a CA bundle, as kcp's does.
	serving.Cert = append(serving.Cert, authority.Cert...)
	if err := joinfile.SavePair(o.RootDirectory, "apiserver", serving); err != nil {
		return err
	}
	c.authority = authority.Cert
	c.serving, err = dynamiccertificates.NewStaticCertKeyContent("serving", serving.Cert, serving.Key)
	return err
}

// covers reports whether the serving certificate is valid for a URL.
func (c *certificate) covers(address string) bool {
	chain, _ := c.serving.CurrentCertKeyContent()
	certificates, errChain := certutil.ParseCertsPEM(chain)
	u, errURL := url.Parse(address)
	return errChain == nil && errURL == nil && certificates[0].VerifyHostname(u.Hostname()) == nil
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
