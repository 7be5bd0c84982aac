package rpc

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// userHeader names the user for whom a member forwards a request. As encoded JSON, any name or extra survives it.
const userHeader = "X-Coppice-User"

// Caller is the member that has sent a request.
type Caller struct {
	joinfile.ID
	// For is the user whose request it forwards, or nil if the request is its own.
	For user.Info
}

// Caller returns nil for a connection that did not ask for this member by its
// name. On any other, only a member's certificate counts; the error says why it does not.
func (p *Peers) Caller(req *http.Request) (*Caller, error) {
	if req.TLS == nil || req.TLS.ServerName != p.Self.ServerName() {
		return nil, nil
	}
	if len(req.TLS.PeerCertificates) == 0 {
		return nil, errors.New("a member must show its certificate")
	}
	id, err := p.verify(req.TLS.PeerCertificates[0], req.TLS.PeerCertificates[1:])
	if err != nil {
		return nil, err
	}
	caller := &Caller{ID: id}
	if text := req.Header.Get(userHeader); text != "" {
		var named User
		decoded, err := base64.RawURLEncoding.DecodeString(text)
		if err = errors.Join(err, json.Unmarshal(decoded, &named)); err != nil {
			return nil, fmt.Errorf("the header %s is malformed: %w", userHeader, err)
		}
		caller.For = named.Info()
	}
	return caller, nil
}

func (p *Peers) verify(certificate *x509.Certificate, bridges []*x509.Certificate) (joinfile.ID, error) {
	type key struct {
		identity    *joinfile.Identity
		certificate string
	}
	which := key{p.identity(), string(certificate.Raw)}
	_, known := p.verified.Get(which)
	if !known || time.Now().After(certificate.NotAfter) {
		options := x509.VerifyOptions{Roots: which.identity.Members, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		options.Intermediates = x509.NewCertPool()
		for _, bridge := range bridges {
			options.Intermediates.AddCert(bridge)
		}
		if _, err := certificate.Verify(options); err != nil {
			// Anyone can show an expired certificate, so only one that has been good before is logged.
			if err = nameExpiry(err); known {
				p.verified.Remove(which)
				klog.ErrorS(err, "Refusing a member")
			}
			return joinfile.ID{}, fmt.Errorf("the member's certificate is not accepted: %w", err)
		}
		p.verified.Add(which, nil)
	}
	id, err := joinfile.IDOf(certificate)
	if err != nil {
		return id, err
	}
	return id, p.refuseRevoked(id, certificate)
}

func (p *Peers) refuseRevoked(id joinfile.ID, certificate *x509.Certificate) error {
	if p.MemberList().Revoked.Covers(id, certificate) {
		return fmt.Errorf("the join file of the %s has been revoked: run coppice invite %[1]s again", id)
	}
	return nil
}

// SetUser has a request's headers name this user, and nobody else.
func SetUser(header http.Header, who user.Info) error {
	for name := range header {
		if name == "Authorization" || strings.HasPrefix(name, "X-Remote-") || strings.HasPrefix(name, "X-Coppice-") {
			delete(header, name)
		}
	}
	encoded, err := json.Marshal(UserOf(who))
	header.Set(userHeader, base64.RawURLEncoding.EncodeToString(encoded))
	return err
}

// PrivilegedGroups never pass from one member to another. A name that ends in "*" is a prefix.
var PrivilegedGroups = []string{
	userinfo.Masters, userinfo.ClusterAdmins, userinfo.Bootstrappers, "system:kcp:initializer:*", "system:kcp:terminator:*",
}

// MatchesGroup reports whether one of the patterns names the group.
func MatchesGroup(patterns []string, group string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return group == pattern || (open && strings.HasPrefix(group, prefix))
	})
}

// User is a user as members send it.
type User struct {
	Name   string              `json:"name"`
	UID    string              `json:"uid,omitempty"`
	Groups []string            `json:"groups,omitempty"`
	Extra  map[string][]string `json:"extra,omitempty"`
}

// UserOf drops the privileged groups on the way out.
func UserOf(who user.Info) User {
	return User{who.GetName(), who.GetUID(), unprivileged(who.GetGroups()), who.GetExtra()}
}

// Info drops them on the way in, whoever the sender was.
func (u User) Info() user.Info {
	return &user.DefaultInfo{Name: u.Name, UID: u.UID, Groups: unprivileged(u.Groups), Extra: u.Extra}
}

func unprivileged(groups []string) []string {
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return MatchesGroup(PrivilegedGroups, group) })
}
