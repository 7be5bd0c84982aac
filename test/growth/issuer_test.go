package growth

import (
	"fmt"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/apiserver"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// outsider returns what a cloud or Vault would make of a token: its subject, by the issuer's discovery document alone.
func outsider(t *testing.T, trusting *kit.Client, issuer string) func(token string) (string, error) {
	client, err := rest.HTTPClientFor(rest.AnonymousClientConfig(trusting.Config))
	kit.Must(t, err)
	ctx := oidc.ClientContext(t.Context(), client)
	provider, err := oidc.NewProvider(ctx, issuer)
	kit.Must(t, err)
	return func(token string) (string, error) {
		verified, err := provider.Verifier(&oidc.Config{ClientID: "vault"}).Verify(ctx, token)
		if err != nil {
			return "", err
		}
		return verified.Subject, nil
	}
}

func tokenForVault(ws space) string {
	return ws.Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{spec: {audiences: [vault]}}").OK().Field(".status.token")
}

func TestOutsidersVerifyServiceAccountTokens(t *testing.T) {
	t.Parallel()
	// The root and alpha issue under the proxy's URL, and beta under its own.
	proxyPort, betaPort := fmt.Sprint(kit.FreePort(t)), fmt.Sprint(kit.FreePort(t))
	shared, own := "https://127.0.0.1:"+proxyPort, "https://127.0.0.1:"+betaPort
	const audiences = "--api-audiences=coppice"
	in := installation{root: kit.StartRoot(t, "--service-account-issuer", shared, audiences)}
	in.alpha = in.root.AddShard("alpha", "--service-account-issuer", shared, audiences)
	kit.StartProcess(t, "--join", in.root.Invite("shard", "beta", "--url", own), "--secure-port", betaPort,
		"--service-account-issuer", own, audiences)
	in.Client = in.root.AddProxy("front", audiences, "--secure-port", proxyPort).Admin
	a, b, c := in.top().child("a", "root"), in.top().child("b", "alpha"), in.top().child("c", "beta")

	verifyShared, verifyOwn := outsider(t, in.Client, shared), outsider(t, in.Client, own)
	for _, one := range []struct {
		ws           space
		right, wrong func(string) (string, error)
	}{{a, verifyShared, verifyOwn}, {b, verifyShared, verifyOwn}, {c, verifyOwn, verifyShared}} {
		token := tokenForVault(one.ws)
		if subject, err := one.right(token); err != nil || subject != "system:kcp:serviceaccount:"+one.ws.id+":default:default" {
			t.Errorf("the token of %s has the subject %q: %v", one.ws.path, subject, err)
		}
		if _, err := one.wrong(token); err == nil {
			t.Errorf("another issuer vouches for the token of %s", one.ws.path)
		}
	}
	anyone := bearing(in.At(""), "")
	anyone.Get(apiserver.IssuerKeysPath).Has(".keys[*].kty", "EC EC").Has(".keys[*].d", "")

	token := tokenForVault(b)
	in.alpha.Kill()
	in.root.AddShard("gamma", audiences) // which has the keys fetched again
	if _, err := outsider(t, in.Client, shared)(token); err != nil {
		t.Errorf("while its shard is down: %v", err)
	}
}
