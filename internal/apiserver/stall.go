package apiserver

import (
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"
	"k8s.io/klog/v2"
)

// stallTimeout is how long a client may take nothing of what it is being sent.
// Nothing else ends a blocked write: the handler's own timeouts wait for it.
const stallTimeout = 20 * time.Second

// stallTimer calls cut if a write lasts too long.
type stallTimer struct {
	timer *time.Timer
}

func (s *stallTimer) arm(stalled interface{ cut() }) {
	if s.timer == nil {
		s.timer = time.AfterFunc(stallTimeout, stalled.cut)
	} else {
		s.timer.Reset(stallTimeout)
	}
}

func (s *stallTimer) disarm() { s.timer.Stop() }

// CloseStalled returns a listener whose connections close when their clients stop reading. TLS must lie above it.
func CloseStalled(listener net.Listener) net.Listener { return stallListener{listener} }

type stallListener struct{ net.Listener }

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &stallConn{Conn: conn}, nil
}

// stallConn gets its writes from TLS: one at a time, and each of them small.
type stallConn struct {
	net.Conn
	stallTimer
}

func (c *stallConn) Write(content []byte) (int, error) {
	c.arm(c)
	defer c.disarm()
	return c.Conn.Write(content)
}

func (c *stallConn) cut() {
	klog.V(2).InfoS("Closed a connection whose client had stopped reading", "client", c.RemoteAddr(), "err", c.Close())
}

// withStallCut resets an HTTP/2 stream that its client has stopped reading, while it goes on reading the connection.
func withStallCut(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.ProtoMajor < 2 {
			next.ServeHTTP(w, req)
			return
		}
		stream := &stallStream{ResponseWriter: w}
		defer stream.finish()
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(stream), req)
	})
}

type stallStream struct {
	http.ResponseWriter
	stallTimer
	written int

	mu       sync.Mutex
	finished bool
}

func (s *stallStream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func (s *stallStream) Write(content []byte) (total int, err error) {
	// HTTP/2 buffers a short answer. A long one goes in pieces, so that a slow client is not taken for a stalled one.
	const buffered, piece = 4 << 10, 512 << 10
	s.written += len(content)
	if s.written <= buffered {
		return s.ResponseWriter.Write(content)
	}
	for n := 0; total < len(content) && err == nil; total += n {
		s.arm(s)
		n, err = s.ResponseWriter.Write(content[total:min(total+piece, len(content))])
		s.disarm()
	}
	return total, err
}

func (s *stallStream) Flush() {
	s.arm(s)
	defer s.disarm()
	s.ResponseWriter.(http.Flusher).Flush()
}

func (s *stallStream) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.finished {
		err := http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Unix(1, 0))
		klog.V(2).InfoS("Reset a stream whose client had stopped reading", "err", err)
	}
}

// finish keeps cut from touching the writer once its handler has returned.
func (s *stallStream) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
}
