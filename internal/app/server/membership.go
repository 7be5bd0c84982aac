package server

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"strconv"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// memberFiles is who this server is to the other members.
type memberFiles struct {
	// file is nil for a root shard that was given none. That one has issued instead.
	file   *filewatch.Value[*joinfile.Identity]
	issued *joinfile.Identity
}

// loadJoinFile follows the file, so that a renewed one needs no restart, and takes from it what no flag has said.
func loadJoinFile(o *Options, role joinfile.Role, w *filewatch.Watcher) (*memberFiles, error) {
	m := &memberFiles{}
	if o.JoinFile == "" {
		return m, nil
	}
	var first *joinfile.Identity
	var err error
	m.file, err = filewatch.Load(w, func(contents [][]byte) (*joinfile.Identity, error) {
		next, err := joinfile.Parse(contents[0])
		first = cmp.Or(first, next)
		switch {
		case err != nil:
			return nil, err
		case next.Role != role:
			return nil, fmt.Errorf("it is for the %s: run it with coppice %s", next.ID, next.Role.Command())
		case next.ID != first.ID || next.Fingerprint() != first.Fingerprint():
			return nil, fmt.Errorf("it is no longer for the %s of this installation", first.ID)
		}
		return next, nil
	}, filewatch.File{Flag: "--join", Path: o.JoinFile})
	if err != nil {
		return nil, err
	}
	return m, o.takeDefaults(first)
}

// takeDefaults has a member listen where its URL requires, and keep its files apart from the root shard's.
func (o *Options) takeDefaults(file *joinfile.Identity) error {
	address, err := url.Parse(file.URL)
	if err != nil {
		return err
	}
	o.BaseURL = cmp.Or(o.BaseURL, file.URL)
	if !o.flags.Changed("root-directory") && file.ID != joinfile.Root {
		o.RootDirectory += "-" + file.Name
	}
	if !o.flags.Changed("bind-address") {
		if ip := net.ParseIP(address.Hostname()); ip.IsLoopback() {
			o.BindAddress = ip.String()
		} else if address.Hostname() != "localhost" {
			o.BindAddress = "0.0.0.0"
		}
	}
	if !o.flags.Changed("secure-port") {
		o.SecurePort, err = strconv.Atoi(cmp.Or(address.Port(), "443"))
	}
	return err
}

// given returns the join file, or nil if there is none.
func (m *memberFiles) given() *joinfile.Identity {
	if m.file == nil {
		return nil
	}
	return m.file.Get()
}

func (m *memberFiles) isRoot() bool { return m.given() == nil || m.given().ID == joinfile.Root }

func (m *memberFiles) identity() *joinfile.Identity { return cmp.Or(m.given(), m.issued) }

// authoritiesKey holds both CAs, so that the replicas of the root shard, and a restored backup, have the same.
var authoritiesKey = kv.Meta.Key("authorities")

// found makes a root shard that has no join file the founder of an installation. It
// leaves in its directory what coppice invite needs, and returns the serving CA.
func (m *memberFiles) found(ctx context.Context, o *Options, objects *object.Store, ownURL string) (pki.Pair, error) {
	own, err := joinfile.LoadServingAuthority(o.RootDirectory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return own, err
	}
	stored, err := objects.Secret(ctx, authoritiesKey, func() ([]byte, error) {
		members, errMembers := pki.NewAuthority("coppice-members")
		serving, errServing := pki.NewAuthority("coppice-ca")
		encoded, err := json.Marshal(joinfile.Authorities{Members: members, Serving: serving})
		return encoded, errors.Join(errMembers, errServing, err)
	})
	var authorities joinfile.Authorities
	if err == nil {
		err = json.Unmarshal(stored, &authorities)
	}
	if err != nil {
		return own, fmt.Errorf("cannot load the installation's authorities: %w", err)
	}
	if own.Cert != nil {
		authorities.Serving = own
	}
	if err := authorities.Save(o.RootDirectory, o.BaseURL); err != nil {
		return own, err
	}
	file, err := authorities.Invite(joinfile.Invitation{ID: joinfile.Root, URL: ownURL, RootURL: ownURL, Lifetime: pki.DefaultLifetime})
	if err == nil {
		m.issued, err = file.Open()
	}
	if err != nil {
		return own, fmt.Errorf("cannot use ca.crt and ca.key in %s (delete both to get the store's authority): %w", o.RootDirectory, err)
	}
	return authorities.Serving, nil
}

// credential is one half of the join file, in the forms that the upstream server takes.
type credential struct {
	*memberFiles
	serving bool
}

func (c credential) current() joinfile.Credential {
	if c.serving {
		return c.identity().Serving
	}
	return c.identity().Member
}

func (c credential) Name() string                   { return "--join" }
func (c credential) SNINames() []string             { return []string{c.identity().ServerName()} }
func (c credential) CurrentCABundleContent() []byte { return []byte(c.current().Authority) }

func (c credential) CurrentCertKeyContent() (certificate, key []byte) {
	current := c.current()
	return []byte(current.Certificate), []byte(current.Key)
}

// VerifyOptions gives none: only package peer verifies members, and never as users.
func (credential) VerifyOptions() (x509.VerifyOptions, bool) { return x509.VerifyOptions{}, false }

func (c credential) AddListener(listener dynamiccertificates.Listener) {
	if c.file != nil {
		c.file.OnChange(listener.Enqueue)
	}
}
