package joinfile

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/coppice-dev/coppice/internal/base/pki"
)

// finalGroup is in the member's certificate of a file that is not renewed.
const finalGroup = "final"

// Rotation is what is left of earlier members' authorities. It is stored as JSON: fields may be added, but never changed.
type Rotation struct {
	// Installation is the fingerprint of the first.
	Installation string `json:"installation,omitempty"`
	// Former is the certificate of the last, which is trusted until the rotation is finished.
	Former string `json:"former,omitempty"`
	// Bridge is the new one's key, certified by that. Members show it after their own certificate, for those that have not heard yet.
	Bridge string `json:"bridge,omitempty"`
}

func (a Authorities) trusted() string { return string(a.Members.Cert) + a.Former }

// Trust is that of the join files which the authorities make now.
func (a Authorities) Trust() string { return trustOf(a.trusted()) }

// Trust stands for the members' authorities that the file names.
func (f *File) Trust() string { return trustOf(f.Member.Authority) }

func trustOf(authorities string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(authorities)))
}

// Rotate begins a rotation, unless one is under way.
func (a *Authorities) Rotate() error {
	if a.Former != "" {
		return nil
	}
	next, err := pki.NewAuthority("coppice-members-" + time.Now().UTC().Format("20060102-150405"))
	if err != nil {
		return err
	}
	certificates, err := cert.ParseCertsPEM(slices.Concat(next.Cert, a.Members.Cert))
	if err != nil {
		return err
	}
	bridge, err := a.Members.Renew(certificates[0])
	a.Rotation = Rotation{cmp.Or(a.Installation, fingerprintOf(certificates[1])), string(a.Members.Cert), string(bridge)}
	a.Members = next
	return err
}

// FinishRotation ends the trust in the former authority.
func (a *Authorities) FinishRotation() { a.Former, a.Bridge = "", "" }

// IsFinal reports a file that has been made never to be renewed.
func (i *Identity) IsFinal() bool {
	return slices.Contains(i.Certificate.Leaf.Subject.Organization, finalGroup)
}

// WithoutKeys returns what a member sends to have the file renewed.
func (f File) WithoutKeys() File {
	f.Member.Key, f.Serving.Key = "", ""
	return f
}

// Renew takes a file without keys, and certifies the same keys for the same names again. The answer is thus of use only to
// whoever has the keys, and the caller need check no more than that the member has not been revoked.
func (a Authorities) Renew(f File, revoked Revocations) (File, error) {
	own, errOwn := signedBy(a.trusted(), f.Member.Certificate)
	serving, errServing := signedBy(string(a.Serving.Cert), f.Serving.Certificate)
	if err := cmp.Or(errOwn, errServing); err != nil {
		return File{}, fmt.Errorf("its certificates are not this installation's: %w", err)
	}
	switch id, err := IDOf(own); {
	case err != nil || id != f.ID || serving.Subject.CommonName != f.Name:
		return File{}, errors.New("its certificates are another member's")
	case revoked.Covers(id, own) || revoked.Covers(id, serving):
		return File{}, errors.New("it has been revoked")
	case slices.Contains(own.Subject.Organization, finalGroup):
		return File{}, errors.New("it has been made with --renew=false")
	}
	ownText, errOwn := a.Members.Renew(own)
	servingText, errServing := a.Serving.Renew(serving)
	f.Member, f.Installation = Credential{Authority: a.trusted(), Certificate: string(ownText) + a.Bridge}, a.Installation
	f.Serving = Credential{Authority: string(a.Serving.Cert), Certificate: string(servingText)}
	return f, cmp.Or(errOwn, errServing)
}

// signedBy returns the first certificate of a chain, if one of the authorities has signed it and it is valid now.
func signedBy(authorities, chain string) (*x509.Certificate, error) {
	roots, errRoots := cert.NewPoolFromBytes([]byte(authorities))
	certificates, err := cert.ParseCertsPEM([]byte(chain))
	if err := cmp.Or(errRoots, err); err != nil {
		return nil, err
	} else if certificates[0].IsCA {
		return nil, errors.New("it is an authority's")
	}
	_, err = certificates[0].Verify(x509.VerifyOptions{Roots: roots})
	return certificates[0], err
}
