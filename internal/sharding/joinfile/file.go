package joinfile

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/pki"
)

const fileKind = "coppice.dev/v1/Join"

// DefaultLifetime is how long a join file lasts unless the invitation says otherwise.
const DefaultLifetime = 365 * 24 * time.Hour

// File is a join file: a member's own keys, and the certificates that it trusts. It holds no key of an authority.
type File struct {
	Kind string `json:"kind"`
	ID
	// URL is the member's published address, and RootURL that of the root shard.
	URL     string `json:"url"`
	RootURL string `json:"rootURL"`
	// Member proves it to other members, and Serving to everyone else.
	Member  Credential `json:"member"`
	Serving Credential `json:"serving"`
	// Installation is set once the members' authority has been rotated.
	Installation string `json:"installation,omitempty"`
}

// Credential is a certificate with its key, and the authorities behind it, as PEM.
type Credential struct {
	Authority   string `json:"authority"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// Authorities are the two CAs of an installation.
type Authorities struct {
	// Members signs nothing but members.
	Members pki.Pair `json:"members"`
	// Serving is the one that clients trust.
	Serving pki.Pair `json:"serving"`
	Rotation
}

// Invitation says whom a join file is for. That of Root lets the root shard run without the Authorities' keys.
type Invitation struct {
	ID
	URL, RootURL string
	// Hosts are further names or addresses for the serving certificate, besides that of URL.
	Hosts []string
	// Lifetime is DefaultLifetime if it is zero.
	Lifetime time.Duration
	// Final keeps the file from being renewed.
	Final bool
}

// Invite makes a join file, with new keys. The member's older files last until they expire or are revoked.
func (a Authorities) Invite(invitation Invitation) (*File, error) {
	f := &File{
		Kind: fileKind, ID: invitation.ID, URL: strings.TrimRight(invitation.URL, "/"), RootURL: strings.TrimRight(invitation.RootURL, "/"),
	}
	address, err := f.checkFields()
	if err != nil {
		return nil, err
	}
	lifetime := cmp.Or(invitation.Lifetime, DefaultLifetime)
	request := pki.Request{Name: f.Name, Hosts: []string{f.ServerName()}, Client: true, Lifetime: lifetime}
	if invitation.Final {
		request.Groups = []string{finalGroup}
	}
	own, errOwn := a.Members.Issue(request)
	serving, errServing := a.Serving.Issue(pki.Request{
		Name: f.Name, Hosts: append([]string{address.Hostname()}, invitation.Hosts...), Lifetime: lifetime,
	})
	f.Member, f.Installation = Credential{a.trusted(), string(own.Cert) + a.Bridge, string(own.Key)}, a.Installation
	f.Serving = Credential{string(a.Serving.Cert), string(serving.Cert), string(serving.Key)}
	return f, cmp.Or(errOwn, errServing)
}

func (f *File) checkFields() (*url.URL, error) {
	if err := f.Check(); err != nil {
		return nil, err
	}
	if _, err := parseURL(f.RootURL); err != nil {
		return nil, fmt.Errorf("the root shard's URL: %w", err)
	}
	return parseURL(f.URL)
}

func parseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || strings.HasSuffix(u.Host, ":") || text != "https://"+u.Host {
		return nil, fmt.Errorf("%.200q must have the form https://host or https://host:port", text)
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16); err != nil || port == 0 {
		return nil, fmt.Errorf("the port of %.200q must be from 1 to 65535", text)
	}
	return u, nil
}

// Marshal returns the file's text.
func (f *File) Marshal() ([]byte, error) {
	text, err := yaml.Marshal(f)
	return append([]byte("# A Coppice join file. It holds private keys: keep it as you would a password.\n"), text...), err
}

// Identity is a join file that has been read and checked.
type Identity struct {
	*File
	// Certificate proves the member to others, and Members verifies them.
	Certificate tls.Certificate
	Members     *x509.CertPool

	authority *x509.Certificate
}

// Fingerprint is the same for all members of an installation. It is that of the key of its first members' CA.
func (i *Identity) Fingerprint() string { return cmp.Or(i.Installation, fingerprintOf(i.authority)) }

func fingerprintOf(authority *x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(authority.RawSubjectPublicKeyInfo))
}

// Parse reads a join file, and refuses one that is damaged or has expired.
func Parse(text []byte) (*Identity, error) {
	f := &File{}
	// The parser's own error could quote a key.
	if yaml.Unmarshal(text, f) != nil || f.Kind != fileKind {
		return nil, errors.New("it is not a join file: make one with coppice invite")
	}
	return f.Open()
}

// Open checks the file.
func (f *File) Open() (*Identity, error) {
	// No value is quoted: where lines have been lost, a key may have become any field's.
	if f.Check() != nil {
		return nil, errors.New("the join file is damaged: its role or its name is malformed")
	}
	if _, err := f.checkFields(); err != nil {
		return nil, errors.New("the join file is damaged: its url and its rootURL must have the form https://host or https://host:port")
	}
	own, err := f.Member.open(f.ServerName())
	if err == nil {
		_, err = f.Serving.open("")
	}
	own.File = f
	if expired := own.RefuseExpired(); expired != nil {
		return nil, expired
	} else if err != nil {
		return nil, fmt.Errorf("the join file is damaged: %w", err)
	}
	return &own, nil
}

// RefuseExpired returns an error once the member's certificate has run out.
func (i *Identity) RefuseExpired() error {
	if leaf := i.Certificate.Leaf; leaf != nil && time.Now().After(leaf.NotAfter) {
		return fmt.Errorf("the join file expired at %s: run coppice invite %s again", leaf.NotAfter.Format(time.RFC3339), i.ID)
	}
	return nil
}

func (c Credential) open(host string) (opened Identity, err error) {
	if opened.Certificate, err = tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key)); err != nil {
		return opened, err
	}
	opened.Members = x509.NewCertPool()
	if !opened.Members.AppendCertsFromPEM([]byte(c.Authority)) {
		return opened, errors.New("it names no authority")
	}
	chains, err := opened.Certificate.Leaf.Verify(x509.VerifyOptions{Roots: opened.Members, DNSName: host})
	if err == nil {
		opened.authority = chains[0][len(chains[0])-1]
	}
	return opened, err
}
