package console

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/console/loopback"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const rootPath = logicalcluster.Path(logicalcluster.Root)

// visit is one request of a browser.
type visit struct {
	*console
	w   http.ResponseWriter
	req *http.Request
	ctx context.Context

	// client and user are those of the session. A public route has neither.
	client *client.Client
	user   string
	// entrance is the workspace at which they have signed in.
	entrance logicalcluster.Path
	// path is the workspace in the address, if there is one.
	path logicalcluster.Path
	// release gives up the visit's turn early.
	release func()

	mu sync.Mutex
	// warnings are shown above the page.
	warnings []string
}

func (v *visit) serve(route Route) (err error) {
	if !route.Public {
		if err := v.resume(); err != nil {
			return err
		}
		defer v.release()
		if err := v.req.ParseForm(); err != nil {
			return refusal(http.StatusBadRequest, "The form cannot be read: %v.", err)
		}
	}
	if text := v.req.PathValue("workspace"); text != "" {
		if v.path, err = parsePath(text); err != nil {
			return err
		}
	}
	return route.serve(v)
}

// parsePath returns a path that is safe in the API's URLs.
func parsePath(text string) (logicalcluster.Path, error) {
	path, err := logicalcluster.ParsePath(text)
	if err != nil || logicalcluster.ID(path) == logicalcluster.Wildcard {
		return "", refusal(http.StatusBadRequest, "%.200q is not the path of a workspace.", text)
	}
	if strings.Contains(text, "/") { // in the name of a home's user
		path = path.Unaliased()
	}
	return path, nil
}

// clientWith returns a client whose requests carry these credentials.
func (v *visit) clientWith(header http.Header, connection *tls.ConnectionState) (*client.Client, error) {
	return client.New(&rest.Config{
		Host: "https://" + v.req.Host, UserAgent: "coppice-console", WarningHandler: v,
		Transport: &loopback.Transport{Handler: v.api, Header: header, TLS: connection, RemoteAddr: v.req.RemoteAddr},
	})
}

// HandleWarningHeader passes the API's warnings on to the page.
func (v *visit) HandleWarningHeader(_ int, _, text string) { v.warn("%s", text) }

func (v *visit) warn(format string, args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if text := fmt.Sprintf(format, args...); !slices.Contains(v.warnings, text) {
		v.warnings = append(v.warnings, text)
	}
}

// got reports whether a part that the page can do without has been read. What the user may not see is left out without a word.
func (v *visit) got(part string, err error) bool {
	if err != nil && !isHidden(err) {
		v.warn("Cannot show %s: %v", part, err)
	}
	return err == nil
}

// isHidden also takes a 401, which the user of a tenant's own issuer gets outside that tenant's workspaces.
func isHidden(err error) bool { return client.IsHidden(err) || apierrors.IsUnauthorized(err) }

func (v *visit) warnOfOutages(outages []report.Outage) {
	for _, outage := range outages {
		v.warn("The shard %q has not answered, so its part is missing.", outage.Shard)
	}
}

func (v *visit) param(name string) string { return strings.TrimSpace(v.req.FormValue(name)) }

func (v *visit) posted() bool { return v.req.Method == http.MethodPost }

func (v *visit) redirect(to string) error {
	http.Redirect(v.w, v.req, to, http.StatusSeeOther)
	return nil
}

// withQuery returns an address with the parameters that are not empty. Those are names, each followed by its value.
func withQuery(address string, parameters ...string) string {
	query := url.Values{}
	for pair := range slices.Chunk(parameters, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return strings.TrimSuffix(address+"?"+query.Encode(), "?")
}

// workspaceURL returns the address of a workspace's page, or of one below that.
func workspaceURL[P ~string](path P, below ...string) string {
	address := base + "/ws"
	for _, segment := range append([]string{string(path)}, below...) {
		address += "/" + url.PathEscape(segment)
	}
	return address
}

// refusal returns an error that a page shows as it is.
func refusal(code int32, format string, args ...any) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Message: fmt.Sprintf(format, args...)}}
}

// statusOf takes an error that is no Status for an outage.
func statusOf(err error) metav1.Status {
	if known, ok := errors.AsType[*apierrors.StatusError](object.APIError(err)); ok {
		status := known.Status()
		if _, ours := errors.AsType[*apierrors.StatusError](err); ours {
			status.Message = err.Error()
		}
		if status.Code < http.StatusBadRequest || status.Code > 599 { // a mount's target can say anything
			status.Code = http.StatusBadGateway
		}
		return status
	}
	return metav1.Status{Status: metav1.StatusFailure, Code: http.StatusServiceUnavailable, Message: err.Error()}
}
