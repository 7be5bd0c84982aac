package authority

import (
	"crypto/x509"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/coppice-dev/coppice/internal/base/pki"
)

func TestAProlongedAuthorityVouchesForWhatItSignedBefore(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	authority, err := pki.NewAuthority("old")
	must(err)
	issued, err := authority.Issue(pki.Request{Name: "server", Hosts: []string{"a.example"}, Lifetime: 15 * DefaultTerm.Lifetime})
	must(err)
	if early, err := prolong("old", authority, time.Now().AddDate(6, 0, 0)); early != nil || err != nil {
		t.Fatalf("prolonged after six years of ten: %v", err)
	}
	prolonged, err := prolong("old", authority, time.Now().AddDate(7, 0, 0))
	must(err)
	roots, err := cert.NewPoolFromBytes(prolonged)
	must(err)
	chain, err := cert.ParseCertsPEM(issued.Cert)
	must(err)
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: roots, CurrentTime: time.Now().AddDate(12, 0, 0)})
	must(err)
}
