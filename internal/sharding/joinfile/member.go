package joinfile

import (
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// Role is what a member does.
type Role string

// The roles.
const (
	Shard Role = "shard"
	Proxy Role = "proxy"
)

// Command returns the subcommand that runs a member in this role.
func (r Role) Command() string {
	if r == Shard {
		return "start"
	}
	return string(r)
}

// ID names a member. All replicas of one share it.
type ID struct {
	Role Role   `json:"role"`
	Name string `json:"name"`
}

// Root is the shard that holds the root workspace.
var Root = ID{Shard, "root"}

func (id ID) String() string { return string(id.Role) + " " + id.Name }

// Check refuses a name that could not be a Shard's, or part of a host name.
func (id ID) Check() error {
	if id.Role != Shard && id.Role != Proxy {
		return fmt.Errorf("the role %q is neither %s nor %s", id.Role, Shard, Proxy)
	}
	if !logicalcluster.ValidName(id.Name) {
		return fmt.Errorf("the name %q must have at most 63 lower-case letters, "+
			"digits and hyphens, and start and end with a letter or digit", id.Name)
	}
	return nil
}

// domain is reserved, so no public authority certifies it and no resolver knows it.
const domain = ".members.coppice.invalid"

// ServerName is what members ask for in a handshake, and find in the certificate, whatever address they dialled.
func (id ID) ServerName() string { return id.Name + "." + string(id.Role) + domain }

// IDOf reads a certificate that the members' authority has signed.
func IDOf(certificate *x509.Certificate) (ID, error) {
	if len(certificate.DNSNames) == 1 {
		rest, isMember := strings.CutSuffix(certificate.DNSNames[0], domain)
		name, role, _ := strings.Cut(rest, ".")
		if id := (ID{Role(role), name}); isMember && id.Check() == nil {
			return id, nil
		}
	}
	return ID{}, fmt.Errorf("the certificate of %q names no member", certificate.Subject.CommonName)
}

// The ConfigMap in the root workspace that holds the Revocations.
const (
	RevocationsNamespace = "kcp-system"
	RevocationsName      = "revoked-members"
)

// Revocations say, for some members, that the certificates issued until a time no longer count.
type Revocations map[string]string

// Revoke returns the entry that revokes what the member has been issued until now.
func (id ID) Revoke(now time.Time) Revocations {
	return Revocations{id.revocationKey(): now.UTC().Format(time.RFC3339Nano)}
}

func (id ID) revocationKey() string { return string(id.Role) + "." + id.Name }

// Covers reports whether the member's certificate has been revoked. A time that cannot be read revokes them all.
func (r Revocations) Covers(id ID, certificate *x509.Certificate) bool {
	text, listed := r[id.revocationKey()]
	until, err := time.Parse(time.RFC3339Nano, strings.TrimSpace(text))
	return listed && (err != nil || !pki.IssuedAt(certificate).After(until))
}
