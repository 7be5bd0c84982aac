package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/sessions"
)

const (
	linksPath = "/links"
	// linkLife leaves time to accept the server's certificate in a browser.
	linkLife = 5 * time.Minute
)

type link struct {
	// Path follows the server's address.
	Path string `json:"path"`
}

// Link returns an address that signs a browser in as the client's user, once, and then shows the workspace.
func Link(ctx context.Context, c *client.Client, workspace logicalcluster.Path) (string, error) {
	made, err := client.Receive[link](ctx, c.Request(http.MethodPost, workspace).AbsPath(base, linksPath).Param("workspace",
		string(workspace)))
	if err != nil {
		return "", err
	}
	return client.BaseOf(c.URL(workspace)) + made.Path, nil
}

// makeLink answers a program, as the API would.
func (v *visit) makeLink() error {
	c, err := v.shownCredential()
	var secret sessions.Secret
	if err == nil {
		secret, err = v.keep(sessions.Link, c, linkLife)
	}
	if err != nil {
		status := statusOf(err)
		status.Kind, status.APIVersion = "Status", "v1"
		responsewriters.WriteRawJSON(int(status.Code), status, v.w)
		return nil
	}
	responsewriters.WriteRawJSON(http.StatusOK, link{withQuery(base+"/enter", "code", string(secret))}, v.w)
	return nil
}

// shownCredential returns the request's token and certificates, if those alone make the same user as the whole request does.
// They do not for an authenticating proxy, whose own certificate must not become its users'.
func (v *visit) shownCredential() (c *credential, err error) {
	c = &credential{}
	if c.Workspace, err = parsePath(cmp.Or(v.req.URL.Query().Get("workspace"), string(rootPath))); err != nil {
		return nil, err
	}
	if scheme, token, _ := strings.Cut(strings.TrimSpace(v.req.Header.Get("Authorization")), " "); strings.EqualFold(scheme, "Bearer") {
		c.Token = token
	}
	for _, certificate := range v.req.TLS.PeerCertificates {
		c.Certificates = append(c.Certificates, certificate.Raw)
	}
	header := v.req.Header.Clone()
	header.Del("Accept-Encoding")
	whole, errWhole := v.clientWith(header, v.req.TLS)
	kept, err := v.clientOf(c)
	if err = cmp.Or(errWhole, err); err != nil {
		return nil, err
	}
	if c.User, err = v.whoIs(whole, c.Workspace); err != nil {
		return nil, err
	}
	alone, err := v.whoIs(kept, c.Workspace)
	if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || (err == nil && !equality.Semantic.DeepEqual(alone, c.User)) {
		return nil, refusal(http.StatusForbidden,
			"the console needs a token or a client certificate of your own: "+
				"it cannot impersonate, or keep what an authenticating proxy says")
	}
	return c, err
}

// openLink asks first if another site has sent the browser, which could sign it in as someone else, or if that is only looking ahead.
func (v *visit) openLink() error {
	header := v.req.Header
	if cmp.Or(header.Get("Sec-Fetch-Site"), "none") == "none" && header.Get("Sec-Purpose") == "" && v.req.Method == http.MethodGet {
		return v.useLink()
	}
	c, err := opened(v.sessions.Read(v.ctx, sessions.Link, sessions.Secret(v.req.URL.Query().Get("code"))))
	if err != nil {
		return explainLink(err)
	}
	return v.show(page{Template: "enter", Title: "Sign in", Body: c.User.Username})
}

func (v *visit) useLink() error {
	c, err := opened(v.sessions.Take(v.ctx, sessions.Link, sessions.Secret(v.req.URL.Query().Get("code"))))
	switch {
	case err != nil:
		return explainLink(err)
	case c.Workspace == rootPath:
		return v.signIn(c, base+"/")
	}
	return v.signIn(c, workspaceURL(c.Workspace))
}

func explainLink(err error) error {
	if errors.Is(err, sessions.ErrGone) {
		return refusal(http.StatusGone, "This link has been used, or is more than five minutes old. Run coppice console for a new one.")
	}
	return err
}
