package growth

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

func memberCertificate(t *testing.T, path string) *joinfile.Identity {
	t.Helper()
	text, err := os.ReadFile(path)
	kit.Must(t, err)
	identity, err := joinfile.Parse(text)
	kit.Must(t, err)
	return identity
}

func TestJoinFilesRenewThemselvesUntilTheyAreRevoked(t *testing.T) {
	t.Parallel()
	in := install(t)
	far, ends := in.top().child("far", "alpha"), time.Now().Add(15*time.Second)
	kit.Must(t, os.Rename(in.root.Invite("shard", "alpha", "--url", in.alpha.URL, "--expires", "15s"), in.alpha.JoinFile))
	kit.Must(t, os.Rename(in.root.Invite("proxy", "front", "--url", in.proxy.URL, "--expires", "15s"), in.proxy.JoinFile))
	first := memberCertificate(t, in.alpha.JoinFile).Certificate.Leaf
	kit.Eventually(t, func() error {
		// A new connection each time, so that both certificates are verified again.
		kit.NewClient(t, kit.OwnConnection(far.Config)).Get(kit.ConfigMaps).OK()
		if time.Now().Before(ends.Add(2 * time.Second)) {
			return errors.New("the first certificates are still valid")
		}
		return nil
	})
	renewed := memberCertificate(t, in.alpha.JoinFile).Certificate.Leaf
	if !renewed.NotAfter.After(first.NotAfter) || !pki.IssuedAt(renewed).Equal(pki.IssuedAt(first)) {
		t.Errorf("the certificate ends at %s and counts as from %s", renewed.NotAfter, pki.IssuedAt(renewed))
	}
	kit.NewCoppiceCommand(t, in.root.Kubeconfig).Run("", "revoke", "shard", "alpha")
	far.AwaitCode(kit.ConfigMaps, http.StatusServiceUnavailable)
}

func TestTheMembersAuthorityIsRotatedWithoutAnOutage(t *testing.T) {
	t.Parallel()
	in := install(t)
	far, coppice := in.top().child("far", "alpha"), kit.NewCoppiceCommand(t, in.root.Kubeconfig)
	unused, before := in.root.Invite("shard", "late"), memberCertificate(t, in.alpha.JoinFile)
	grant(in.Client, "alice", mayAll)
	bearing(in.Client, "alice").Post("/members-ca", "{}").Want(http.StatusForbidden, "server's admins")

	// While a member is down both authorities stay, so that it can come back.
	in.proxy.Kill()
	if output, err := coppice.Try("", "rotate-members-ca", "--timeout=3s"); err == nil || !strings.Contains(output, "proxy front") {
		t.Fatalf("the rotation has not waited for the proxy: %v, %s", err, output)
	}
	far.Through(in.root).Get(kit.ConfigMaps).OK()
	in.proxy.Restart()

	var (
		done    atomic.Bool
		readers sync.WaitGroup
	)
	for _, reader := range []*kit.Client{far.Client, far.Through(in.root), in.Through(in.alpha)} {
		readers.Go(func() {
			for !done.Load() && !t.Failed() {
				if answer, err := reader.Try(http.MethodGet, kit.ConfigMaps, "", nil); err != nil || answer.Code != http.StatusOK {
					t.Errorf("a request has failed: %v %v", answer, err)
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	_, err := coppice.Try("", "rotate-members-ca")
	done.Store(true)
	readers.Wait()
	kit.Must(t, err)

	after := memberCertificate(t, in.alpha.JoinFile)
	if strings.Contains(after.Member.Authority, before.Member.Authority) || after.Fingerprint() != before.Fingerprint() {
		t.Error("the old authority is still trusted, or the installation counts as another")
	}
	if output, err := coppice.Try("", "start", "--join", unused, "--root-directory", t.TempDir()); err == nil {
		t.Errorf("a join file of the old authority still works: %s", output)
	}
	restart(t, in.root)
	restart(t, in.alpha)
	in.root.AddShard("beta", in.flags...)
	in.top().child("new", "beta")
	far.AwaitCode(kit.ConfigMaps, http.StatusOK)
}
