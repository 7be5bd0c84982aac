package router

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// guessHeader says that the id in a URL comes from a router's cache. If there is no such workspace, the answer is 421.
	guessHeader = "X-Coppice-Guess"
	// movedHeader comes with a 421 for a workspace that has left the shard, and holds a placement.Relocated as JSON.
	movedHeader = "X-Coppice-Moved"
	// guessFor bounds how long a path can lead to an orphan.
	guessFor = time.Minute
)

var errWrongGuess = errors.New("the workspace is not where it was")

// Misdirected implements apiserver.Router.
func (r *Router) Misdirected(w http.ResponseWriter, req *http.Request, elsewhere logicalcluster.ID) (bool, error) {
	moved, err := r.owners.Settled(req.Context(), elsewhere)
	if err != nil {
		return false, err
	}
	if moved.Generation > 0 {
		encoded, err := json.Marshal(placement.Relocated{ID: elsewhere, Relocation: moved.Public()})
		if err != nil {
			return false, err
		}
		w.Header().Set(movedHeader, string(encoded))
	} else if req.Header.Get(guessHeader) == "" {
		return false, nil
	}
	w.WriteHeader(http.StatusMisdirectedRequest)
	return true, nil
}

// Route implements apiserver.Router.
func (r *Router) Route(
	w http.ResponseWriter, req *http.Request, path logicalcluster.Path, from directory.Step, urlPath func(logicalcluster.Path) string,
) (logicalcluster.ID, error) {
	// The body is kept, since a wrong guess means sending it again. One that is too large is for the shard to refuse.
	body, err := io.ReadAll(io.LimitReader(req.Body, inputlimit.MaxBodyBytes+1))
	if err != nil {
		return "", apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
	}
	if guess, guessed := r.guess(path); guessed {
		err := r.forward(w, req, body, guess.Shard, urlPath(logicalcluster.Path(guess.ID)), true)
		if !errors.Is(err, errWrongGuess) && !errors.Is(err, rpc.ErrRemoved) {
			return "", err
		}
		r.guesses.Remove(path)
	}

	for range placement.MaxHops {
		if here, err := r.locateAndForward(w, req, body, path, from, urlPath); !errors.Is(err, errWrongGuess) {
			return here, err
		}
		r.guesses.Remove(path)
	}
	return "", &kv.MovingError{Cluster: string(from.ID)}
}

func (r *Router) locateAndForward(
	w http.ResponseWriter, req *http.Request, body []byte,
	path logicalcluster.Path, from directory.Step, urlPath func(logicalcluster.Path) string,
) (here logicalcluster.ID, _ error) {
	found, err := r.locator.Locate(req.Context(), path, from)
	switch {
	case err != nil:
		return "", err
	case r.peers.Self.Role == joinfile.Shard && (found.ID == logicalcluster.Unknown || found.Shard == r.peers.Self.Name):
		req.Body = io.NopCloser(bytes.NewReader(body))
		return found.ID, nil
	case found.ID == logicalcluster.Unknown || from.Rest == "" && logicalcluster.Path(found.ID) == path:
		return "", r.forward(w, req, body, found.Shard, urlPath(path), false)
	case from.Rest != "":
		r.guesses.Add(path, found, guessFor)
	}
	return "", r.forward(w, req, body, found.Shard, urlPath(logicalcluster.Path(found.ID)), false)
}

// guess returns where a path has last led, unless that workspace has been moved since.
func (r *Router) guess(path logicalcluster.Path) (directory.Location, bool) {
	cached, _ := r.guesses.Get(path)
	guess, guessed := cached.(directory.Location)
	return guess, guessed && r.owners.KnownOwner(guess.ID) == guess.Shard
}

// forward has written nothing if it returns an error.
func (r *Router) forward(w http.ResponseWriter, req *http.Request, body []byte, shard, urlPath string, guessed bool) (failure error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	who, _ := request.UserFrom(ctx)
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetXForwarded()
			p.Out.URL.Path, p.Out.URL.RawPath, p.Out.URL.RawQuery = urlPath, "", p.In.URL.RawQuery
			p.Out.Body, p.Out.ContentLength, p.Out.TransferEncoding = http.NoBody, int64(len(body)), nil
			if len(body) > 0 {
				p.Out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
				p.Out.Body = io.NopCloser(bytes.NewReader(body))
			}
		},
		Transport: roundTripper(func(out *http.Request) (*http.Response, error) {
			if err := rpc.SetUser(out.Header, who); err != nil {
				return nil, err
			}
			out.Header.Set(auditapi.HeaderAuditID, audit.GetAuditIDTruncated(ctx))
			if guessed {
				out.Header.Set(guessHeader, "true")
			}
			return r.send(shard, out)
		}),
		ModifyResponse: func(response *http.Response) error {
			switch response.StatusCode {
			case http.StatusMisdirectedRequest:
				if moved := (placement.Relocated{}); json.Unmarshal([]byte(response.Header.Get(movedHeader)), &moved) == nil {
					r.owners.Learn(moved.ID, moved.Relocation)
				}
				return errWrongGuess
			case http.StatusUnauthorized:
				return rpc.Outage(shard, rpc.Failure(response)) // it is this member that was refused, not the user
			case http.StatusOK:
				if info, _ := request.RequestInfoFrom(ctx); info.Verb == "watch" {
					response.Body = r.untilStopping(ctx, response.Body)
				}
			}
			clear(w.Header()) // the shard has sent its own
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		BufferPool:   &buffers, ErrorLog: quiet,
	}
	proxy.ServeHTTP(w, req.WithContext(ctx))
	return failure
}

// send tells a write that the shard may have got from one that it cannot have.
func (r *Router) send(shard string, req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || req.Method == http.MethodHead {
		return r.peers.Send(shard, req)
	}
	var sent atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaderField: func(string, []string) { sent.Store(true) }}
	response, err := r.peers.Send(shard, req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err != nil && sent.Load() {
		err = fmt.Errorf("%w: %w", kv.ErrUnconfirmed, err)
	}
	return response, err
}

var quiet = log.New(logWriter{}, "", 0)

// logWriter takes the proxy's complaints, which are of clients and shards that hang up.
type logWriter struct{}

func (logWriter) Write(line []byte) (int, error) {
	klog.V(2).InfoS("A forwarded request broke off", "cause", string(line))
	return len(line), nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// untilStopping ends a watch when this server stops. However it breaks off, its client sees an ordinary end, and resumes.
func (r *Router) untilStopping(ctx context.Context, events io.ReadCloser) io.ReadCloser {
	go func() {
		select {
		case <-r.stopping:
			_ = events.Close() // the reader notices
		case <-ctx.Done():
		}
	}()
	return endsQuietly{events}
}

type endsQuietly struct{ io.ReadCloser }

func (e endsQuietly) Read(into []byte) (int, error) {
	n, err := e.ReadCloser.Read(into)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

// bufferPool saves an allocation of 32 KiB for each request.
type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

const bufferBytes = 32 << 10

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }
