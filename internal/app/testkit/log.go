package testkit

import (
	"bytes"
	"sync"
	"time"
)

// processLog is what a process writes to stderr.
type processLog struct {
	mu   sync.Mutex
	text bytes.Buffer
	// awaited is looked for in each write, until found has been closed.
	awaited []byte
	found   chan struct{}
}

func (l *processLog) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.awaited != nil && bytes.Contains(text, l.awaited) {
		close(l.found)
		l.awaited = nil
	}
	return l.text.Write(text)
}

// Log returns what the server has written to stderr.
func (p *Process) Log() string {
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	return p.log.text.String()
}

// AwaitLog returns what waits until the server has logged the words, from now on.
func (p *Process) AwaitLog(words string) (await func()) {
	found := make(chan struct{})
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	p.log.awaited, p.log.found = []byte(words), found
	return func() {
		p.t.Helper()
		select {
		case <-found:
		case <-time.After(Patience):
			p.t.Fatalf("the server has not logged %s", words)
		}
	}
}
