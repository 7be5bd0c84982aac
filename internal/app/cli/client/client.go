package client

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"

	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const clustersPrefix = "/clusters/"

// Client reaches every workspace of one server, each by its ordinary URL.
type Client struct {
	// Flags are those that it was made from.
	Flags *Flags
	// Config is what they amount to. Its Host is the URL as configured.
	Config *rest.Config

	base    url.URL
	current logicalcluster.Path
	rest    *rest.RESTClient
	talk    io.Writer
}

// Connect makes a client. It sends no request.
func (f *Flags) Connect() (*Client, error) {
	if err := f.Check(); err != nil {
		return nil, err
	}
	config, err := f.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	c, err := New(config)
	if err == nil {
		c.Flags, c.talk = f, f.stderr()
	}
	return c, err
}

// New makes a client that has no Flags, and says nothing.
func New(config *rest.Config) (*Client, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{Config: config, talk: io.Discard}
	c.base, c.current = splitURL(*server)

	own := rest.CopyConfig(config)
	own.Host, own.QPS, own.UserAgent = c.base.String(), -1, cmp.Or(config.UserAgent, "coppice")
	own.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	c.rest, err = rest.UnversionedRESTClientFor(own)
	return c, err
}

// splitURL keeps the prefix of a proxy, but not that of a virtual workspace.
func splitURL(server url.URL) (base url.URL, path logicalcluster.Path) {
	prefix := strings.TrimSuffix(server.Path, "/")
	if i := strings.LastIndex(prefix, clustersPrefix); i >= 0 {
		prefix, path = prefix[:i], logicalcluster.Path(prefix[i+len(clustersPrefix):])
	}
	server.Path, _, _ = strings.Cut(prefix, "/services/")
	server.RawPath = ""
	return server, path
}

// PathIn returns the workspace that a URL leads to, or "".
func PathIn(server string) logicalcluster.Path {
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	_, path := splitURL(*parsed)
	return path
}

// BaseOf returns a URL without the workspace that it leads to.
func BaseOf(server string) string {
	parsed, err := url.Parse(server)
	if err != nil {
		return server
	}
	base, _ := splitURL(*parsed)
	return base.String()
}

// Current returns the workspace that the kubeconfig points at.
func (c *Client) Current() (logicalcluster.Path, error) {
	if c.current == "" {
		return "", errors.New("the server's URL " + c.Config.Host + " names no workspace: give an absolute path, as in coppice ws :root")
	}
	return c.current, nil
}

// URL returns the address of a workspace, by the same route as the configured one.
func (c *Client) URL(path logicalcluster.Path) string {
	address := c.base
	address.Path += clustersPrefix + string(path)
	return address.String()
}

// Request starts a request for a URL inside a workspace.
func (c *Client) Request(method string, path logicalcluster.Path, below ...string) *rest.Request {
	return c.rest.Verb(method).AbsPath(append([]string{clustersPrefix, string(path)}, below...)...)
}

// ServerRequest starts a GET of a URL outside all workspaces.
func (c *Client) ServerRequest(path string) *rest.Request { return c.rest.Get().AbsPath(path) }

// Say writes a line for the user, apart from the command's result.
func (c *Client) Say(format string, args ...any) { Say(c.talk, format, args...) }

// Say writes a line of talk. A failure to do so has nowhere to be reported.
func Say(stderr io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(stderr, format+"\n", args...)
}

// IsLoopback reports a URL that only its own machine can reach.
func IsLoopback(server string) bool {
	address, err := url.Parse(server)
	return err == nil && (address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback())
}
