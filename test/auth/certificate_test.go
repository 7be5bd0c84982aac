package auth

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

func newAuthority(t *testing.T, name string) pki.Pair {
	t.Helper()
	authority, err := pki.NewAuthority(name)
	kit.Must(t, err)
	return authority
}

// certified returns a client for the same URL that has only a certificate.
func certified(c *kit.Client, authority pki.Pair, name string, groups ...string) *kit.Client {
	c.T.Helper()
	pair, err := authority.IssueClient(name, groups...)
	kit.Must(c.T, err)
	config := rest.AnonymousClientConfig(c.Config)
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return kit.NewClient(c.T, config)
}

func trusting(c *kit.Client, bundle []byte) *kit.Client {
	config := rest.CopyConfig(c.Config)
	config.CAData = bundle
	return kit.NewClient(c.T, config)
}

func asRemote(c *kit.Client, name, group string) *kit.Client {
	return c.With("X-Remote-User", name).With("X-Remote-Group", group).With("X-Remote-Extra-Team", "blue")
}

// reconnecting asks for discovery on a new connection each time, so that each request has a handshake.
func reconnecting(c *kit.Client) error {
	answer, err := c.With("Connection", "close").Try(http.MethodGet, "/api", "", nil)
	if err == nil && answer.Code != http.StatusOK {
		return fmt.Errorf("%s", answer)
	}
	return err
}

func TestOnlyAProxyIsBelieved(t *testing.T) {
	t.Parallel()
	proxies := newAuthority(t, "proxies")
	server := coppicetest.Start(t, "--requestheader-client-ca-file", kit.WriteFile(t, "ca", string(proxies.Cert)),
		"--requestheader-allowed-names", "front")
	root := kit.NewClient(t, server.Config("root"))
	whoami(asRemote(certified(root, proxies, "front"), "ann", "staff")).
		Has(username, "ann").Has(groups, "staff system:authenticated").Has(".status.userInfo.extra.team[*]", "blue")
	whoami(asRemote(certified(root, proxies, "other"), "ann", "staff")).Want(401)
	whoami(asRemote(bearing(root, ""), "ann", "staff")).Want(401)

	shared := newSpace(t)
	for _, honest := range []*kit.Client{
		root, kit.NewClient(t, server.UserConfig(t, "root", "front")), shared.member("bob"), shared.robot(),
	} {
		whoami(asRemote(honest, "ann", "system:masters")).Has(".status", whoami(honest).OK().Field(".status"))
	}
}

func TestCertificatesRotateUnderLoad(t *testing.T) {
	t.Parallel()
	type generation struct{ servers, users, proxies, serving pki.Pair }
	newGeneration := func(name string) (g generation) {
		g = generation{
			servers: newAuthority(t, name+" servers"), users: newAuthority(t, name+" users"), proxies: newAuthority(t, name+" proxies"),
		}
		var err error
		g.serving, err = g.servers.IssueServer("127.0.0.1")
		kit.Must(t, err)
		return g
	}
	old, next := newGeneration("old"), newGeneration("next")
	file := func(content []byte) string { return kit.WriteFile(t, "pem", string(content)) }
	replace := func(path string, parts ...[]byte) {
		kit.Must(t, fileutil.WritePrivate(path, []byte(asWindowsSavesIt(slices.Concat(parts...)))))
	}
	cert, key, rootCA, userCA, proxyCA := file(old.serving.Cert), file(old.serving.Key),
		file(old.servers.Cert), file(old.users.Cert), file(old.proxies.Cert)
	server := kit.StartProcess(t, "--tls-cert-file", cert, "--tls-private-key-file", key, "--root-ca-file", rootCA,
		"--client-ca-file", userCA, "--requestheader-client-ca-file", proxyCA)
	both := slices.Concat(next.servers.Cert, old.servers.Cert)
	admin := trusting(server.Admin, both)
	clientsOf := func(g generation) []*kit.Client {
		return []*kit.Client{certified(admin, g.users, "ann"), asRemote(certified(admin, g.proxies, "front"), "bob", "staff")}
	}
	// underLoad has the clients send requests, none of which may fail, while change runs.
	underLoad := func(clients []*kit.Client, change func()) {
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		defer load.Wait()
		defer stop()
		for _, client := range clients {
			load.Go(func() {
				for ctx.Err() == nil {
					if err := reconnecting(client); err != nil {
						t.Errorf("during the rotation: %v", err)
						return
					}
				}
			})
		}
		change()
	}

	underLoad(clientsOf(old), func() {
		replace(cert, next.serving.Cert)
		replace(key, next.serving.Key)
		replace(rootCA, both)
		replace(userCA, next.users.Cert, old.users.Cert)
		replace(proxyCA, next.proxies.Cert, old.proxies.Cert)
		for _, client := range append(clientsOf(next), trusting(admin, next.servers.Cert)) {
			kit.Eventually(t, func() error { return reconnecting(client) })
		}
		admin.Await(kit.ConfigMaps+"/kube-root-ca.crt", `.data.ca\.crt`, string(both))
	})
	kit.Eventually(t, func() error {
		config, err := clientcmd.LoadFromFile(server.Kubeconfig)
		if err == nil && !slices.Equal(config.Clusters["root"].CertificateAuthorityData, both) {
			return fmt.Errorf("%s has the former CA", server.Kubeconfig)
		}
		return err
	})
	underLoad(clientsOf(next), func() {
		// Files that cannot be used change nothing.
		kit.Must(t, os.Remove(key))
		replace(rootCA, []byte("not PEM"))
		replace(userCA, next.users.Cert)
		replace(proxyCA, next.proxies.Cert)
		for _, client := range clientsOf(old) {
			client.AwaitCode("/api", 401)
		}
	})
	admin.Get(kit.ConfigMaps+"/kube-root-ca.crt").Has(`.data.ca\.crt`, string(both))
}

func TestTenantsNeverSeeTheServingKey(t *testing.T) {
	t.Parallel()
	authority := newAuthority(t, "servers")
	serving, err := authority.IssueServer("127.0.0.1")
	kit.Must(t, err)
	combined := kit.WriteFile(t, "pem", string(slices.Concat(serving.Key, serving.Cert, authority.Cert)))
	server := coppicetest.Start(t, "--tls-cert-file", combined, "--tls-private-key-file", combined)
	kit.NewClient(t, server.Config("root")).Get(kit.ConfigMaps+"/kube-root-ca.crt").Has(`.data.ca\.crt`,
		string(serving.Cert)+string(authority.Cert))
}
