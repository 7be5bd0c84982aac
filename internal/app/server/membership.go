package server

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// memberFiles is who this server is to the other members.
type memberFiles struct {
	// file is nil for a root shard that was given none. That one is the founder instead.
	file    *filewatch.Value[*joinfile.Identity]
	founder *founder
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

// identity returns nil for a root shard that has not read its authorities yet.
func (m *memberFiles) identity() *joinfile.Identity {
	if m.founder != nil {
		return m.founder.identity.Load()
	}
	return m.given()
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
	} else {
		c.founder.onChange.Store(new(listener.Enqueue))
	}
}
