// Package loopback sends a client's requests to a handler in the same process, as if they had come over the network.
//
// Start with Transport.
package loopback

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
)

// maxBytes bounds all the answers of one Transport together, and so what they can take of the caller's memory.
const maxBytes = 32 << 20

// ErrTooLarge ends the answer that passes that bound.
var ErrTooLarge = fmt.Errorf("the console reads at most %d MiB for one page", maxBytes>>20)

// Transport is an http.RoundTripper. The handler's context ends with the request's, and has none of its values.
type Transport struct {
	Handler http.Handler
	// Header, TLS and RemoteAddr are what the handler learns of the caller. A request's own headers win.
	Header     http.Header
	TLS        *tls.ConnectionState
	RemoteAddr string

	written atomic.Int64
}

// RoundTrip returns once the handler has sent its status. The handler's writes wait for the reader.
func (t *Transport) RoundTrip(out *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(context.Background())
	in := out.Clone(ctx)
	in.URL.Scheme, in.URL.Host = "", ""
	in.RequestURI, in.TLS, in.RemoteAddr = in.URL.RequestURI(), t.TLS, t.RemoteAddr
	in.Header = t.Header.Clone()
	maps.Copy(in.Header, out.Header.Clone())
	if in.Body == nil {
		in.Body = http.NoBody
	}
	reader, writer := io.Pipe()
	detach := context.AfterFunc(out.Context(), func() {
		reader.CloseWithError(out.Context().Err())
		cancel()
	})
	w := &responder{header: http.Header{}, body: writer, head: make(chan *http.Response, 1), written: &t.written}
	go w.serve(t.Handler, in)
	response := <-w.head
	response.Request, response.Body = out, answer{reader, func() { detach(); cancel() }}
	return response, nil
}

type answer struct {
	*io.PipeReader
	end func()
}

func (a answer) Close() error {
	a.end()
	return a.PipeReader.Close()
}

type responder struct {
	header  http.Header
	body    *io.PipeWriter
	head    chan *http.Response
	once    sync.Once
	written *atomic.Int64
}

func (r *responder) serve(handler http.Handler, req *http.Request) {
	defer func() {
		var err error
		if cause := recover(); cause != nil { // the handler has logged it
			err = errors.New("the server has broken off its answer")
			r.once.Do(func() { r.head <- &http.Response{StatusCode: http.StatusInternalServerError, Header: http.Header{}} })
		}
		r.WriteHeader(http.StatusOK)
		r.body.CloseWithError(err)
	}()
	handler.ServeHTTP(r, req)
}

func (r *responder) Header() http.Header { return r.header }

func (r *responder) WriteHeader(code int) {
	if code < http.StatusOK {
		return
	}
	r.once.Do(func() {
		header := r.header.Clone()
		header.Del("Retry-After") // a person is waiting, who would rather be told
		header.Del("Location")    // a mount's target could send the caller's credential to any other path
		r.head <- &http.Response{StatusCode: code, Status: http.StatusText(code), Header: header, ContentLength: -1}
	})
}

func (r *responder) Write(content []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	if r.written.Add(int64(len(content))) > maxBytes {
		r.body.CloseWithError(ErrTooLarge)
		return 0, ErrTooLarge
	}
	return r.body.Write(content)
}

func (r *responder) Flush() { r.WriteHeader(http.StatusOK) }

// CloseNotify never fires, since the context tells. Kubernetes' wrappers keep Flush only for a writer that has it.
func (*responder) CloseNotify() <-chan bool { return nil }
