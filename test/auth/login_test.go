package auth

import (
	"testing"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/oidctest"
)

func TestTheServerSaysWhereToLogIn(t *testing.T) {
	t.Parallel()
	bearing(newSpace(t).At(""), "").Get(access.LoginPath).Want(404, "no OIDC issuer")

	idp := oidctest.Start(t, map[string][]string{"ann": {"staff"}})
	root := kit.NewClient(t, coppicetest.Start(t, idp.Flags()...).Config("root"))
	bearing(root.At(""), "").Get(access.LoginPath).Has(".issuer", idp.URL).Has(".clientID", oidctest.ClientID).
		Has(".scopes[*]", "openid").Has(".certificateAuthority", string(idp.CA))
	ann := bearing(root, idp.Token("ann"))
	ann.AwaitCode("/api", 200)
	whoami(ann).Has(".status.userInfo.username", "ann").Has(".status.userInfo.groups[*]", "staff system:authenticated")
}
