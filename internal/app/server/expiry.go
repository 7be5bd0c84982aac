package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/filewatch"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

// remindEvery is how often the log repeats that a certificate is at its end.
const remindEvery = time.Hour

// expiries are those of the certificates that the server shows now.
func (c *credentials) expiries() []pki.Expiry {
	own, renew := c.memberFiles.identity(), "restart the server"
	if c.memberFiles.given() != nil {
		renew = fmt.Sprintf("run coppice invite %s again, and replace the join file", own.ID)
	}
	leaf := own.Certificate.Leaf
	all := []pki.Expiry{{Name: "member", NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter, Remedy: renew, Trust: own.Trust()}}
	if _, isUsers := c.certificate.serving.(*filewatch.KeyPair); isUsers {
		renew = "replace the file that --tls-cert-file names"
	}
	text, _ := c.certificate.serving.CurrentCertKeyContent()
	if chain, err := certutil.ParseCertsPEM(text); err == nil { // it was checked when it was loaded
		all = append(all, pki.Expiry{Name: "serving", NotBefore: chain[0].NotBefore, NotAfter: chain[0].NotAfter, Remedy: renew})
	}
	return all
}

// warnOfExpiry runs until ctx ends.
func (c *credentials) warnOfExpiry(ctx context.Context) {
	type warning struct {
		text string
		at   time.Time
	}
	last := map[string]warning{}
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, expiry := range c.expiries() {
			text := expiry.String()
			if before := last[expiry.Name]; !expiry.Near() || (before.text == text && time.Since(before.at) < remindEvery) {
				continue
			}
			last[expiry.Name] = warning{text, time.Now()}
			klog.ErrorS(errors.New(text), "This server's "+expiry.Name+" certificate must be renewed")
		}
	}, time.Second)
}
