package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/oauth2"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// DefaultRedirect takes any free port, as RFC 8252 has providers allow.
const DefaultRedirect = "http://127.0.0.1:0/callback"

// Flow is how a person signs in.
type Flow struct {
	// Device shows a code to enter on any machine. Otherwise the browser comes back to Redirect, which is on loopback.
	Device   bool
	Redirect string
	// Open, if set, is given the address for the browser.
	Open func(address string)
	Say  func(format string, args ...any)
}

// SignIn returns a session with its first tokens, which is not saved yet.
func (f Flow) SignIn(ctx context.Context, at access.Login) (*Session, error) {
	p, err := discover(ctx, at)
	if err != nil {
		return nil, err
	}
	var tokens *oauth2.Token
	nonce := ""
	if f.Device {
		tokens, err = f.byDevice(p.with(ctx), p)
	} else {
		attempt := NewAttempt()
		nonce = attempt.Nonce
		tokens, err = f.byBrowser(p.with(ctx), p, attempt)
	}
	if err != nil {
		return nil, err
	}
	s := &Session{Login: at, RefreshToken: tokens.RefreshToken}
	return s, s.accept(ctx, p, tokens, nonce)
}

func (f Flow) byDevice(ctx context.Context, p *provider) (*oauth2.Token, error) {
	if p.config.Endpoint.DeviceAuthURL == "" {
		return nil, errors.New("the provider does not offer the device flow: log in without --device")
	}
	code, err := p.config.DeviceAuth(ctx)
	if err != nil {
		return nil, fmt.Errorf("the provider refuses the device flow: %w", err)
	}
	address := cmp.Or(code.VerificationURIComplete, code.VerificationURI)
	if !isHTTPS(address) {
		return nil, fmt.Errorf("the provider has named the page %q, which is not at https://", address)
	}
	f.Say("Open this address on any device, and confirm the code %q:\n\n  %s\n", code.UserCode, address)
	return p.config.DeviceAccessToken(ctx, code)
}

// listen returns the redirect URL with the port that it has got.
func (f Flow) listen(ctx context.Context) (net.Listener, *url.URL, error) {
	redirect, err := url.Parse(f.Redirect)
	if err != nil || redirect.Scheme != "http" || redirect.Port() == "" || !client.IsLoopback(f.Redirect) {
		return nil, nil, fmt.Errorf("--redirect-url must be an http:// address on loopback with a port, such as %s", DefaultRedirect)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", redirect.Host)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: choose another --redirect-url, or use --device", err)
	}
	redirect.Host = net.JoinHostPort(redirect.Hostname(), strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	return listener, redirect, nil
}

func (f Flow) byBrowser(ctx context.Context, p *provider, attempt Attempt) (*oauth2.Token, error) {
	listener, redirect, err := f.listen(ctx)
	if err != nil {
		return nil, err
	}
	answers := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: callTimeout, Handler: callback(attempt, answers)}
	go func() { _ = server.Serve(listener) }() // it ends with the shutdown
	defer func() {
		// The browser gets its page first, but a connection that it has opened in advance is not waited for.
		grace, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close() // only idle connections are left
		}
	}()

	address, err := attempt.address(p, redirect.String())
	if err != nil {
		return nil, err
	}
	f.Say("Sign in with a browser on this machine, or else use --device:\n\n  %s\n", address)
	if f.Open != nil {
		f.Open(address)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case answer := <-answers:
		return attempt.exchange(ctx, p, answer)
	}
}

// callback passes on the first answer that belongs to this login. Any page in the browser can send others.
func callback(attempt Attempt, answers chan<- url.Values) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		answer := req.URL.Query()
		if !attempt.IsAnswered(answer) {
			http.Error(w, "This is not the login that coppice is waiting for.", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "You can close this page, and go back to the terminal.\n") // it fails only if the browser has left
		select {
		case answers <- answer:
		default:
		}
	}
}

// OpenBrowser starts $BROWSER, or the desktop's, and does not wait for it.
func OpenBrowser(address string) error {
	program := "xdg-open"
	if runtime.GOOS == "darwin" {
		program = "open"
	}
	browser := exec.CommandContext(context.Background(), cmp.Or(os.Getenv("BROWSER"), program), address)
	if err := browser.Start(); err != nil {
		return err
	}
	return browser.Process.Release()
}
