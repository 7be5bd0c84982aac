// Package recheck ends requests that stay open, once what let them in no longer holds. Start with Checker.Hold.
package recheck

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

const (
	// interval leaves room, within five seconds, for a file's reload and a member's memory of a token.
	interval = 2 * time.Second
	// maxUnanswered is how long requests go on while their check has no answer.
	// Without a bound, whoever could cause an outage could keep a revoked right.
	maxUnanswered = 30 * time.Second
	// longestSkip bounds the harm of a change that a Version does not tell of.
	longestSkip = time.Minute
	// doubleWorkersEvery is how often a round doubles its workers, so that checks which wait hold up no others.
	doubleWorkersEvery = 50 * time.Millisecond
)

// ErrRevoked is a check's "no". Any other error means that it has no answer.
var ErrRevoked = errors.New("access has been revoked")

// Key is the same for checks that must have the same outcome.
type Key [sha256.Size]byte

// Check repeats a decision. It outlives the request that brought it, so it must not use that request's context.
type Check struct {
	Run func(context.Context) error
	// Version, if set, changes whenever the outcome may have.
	Version func() int64
}

// Checker runs each distinct check once in a round. It has no goroutine while nothing is open. The zero Checker is ready.
type Checker struct {
	mu      sync.Mutex
	groups  map[Key]*group
	looping bool

	runs, ended atomic.Int64
}

// group is the open requests with one key. All but key and Check belong to the Checker's lock.
type group struct {
	key Key
	Check
	requests map[*context.CancelFunc]struct{}

	running bool
	// passed is when the check last did, at that version.
	passed  time.Time
	version int64
	// failingSince is when the check first had no answer, or zero.
	failingSince time.Time
}

// Runs counts the checks that have been run.
func (c *Checker) Runs() int64 { return c.runs.Load() }

// Ended counts the requests that have been ended.
func (c *Checker) Ended() int64 { return c.ended.Load() }

// Hold returns a context that ends when the check fails. Call release when the request is over.
func (c *Checker) Hold(ctx context.Context, key Key, check Check) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.looping {
		c.looping, c.groups = true, map[Key]*group{}
		go c.loop()
	}
	g := c.groups[key]
	if g == nil {
		g = &group{key: key, Check: check, requests: map[*context.CancelFunc]struct{}{}}
		c.groups[key] = g
	}
	g.requests[&cancel] = struct{}{}
	return ctx, func() {
		cancel()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(g.requests, &cancel)
		if len(g.requests) == 0 {
			c.forget(g)
		}
	}
}

func (c *Checker) forget(g *group) {
	if c.groups[g.key] == g {
		delete(c.groups, g.key)
	}
}

func (c *Checker) loop() {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for range ticker.C {
		due, open := c.due()
		if !open {
			return
		}
		c.round(due)
	}
}

func (c *Checker) due() (due []*group, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for _, g := range c.groups {
		unchanged := g.Version != nil && g.failingSince.IsZero() && now.Sub(g.passed) < longestSkip && g.Version() == g.version
		if !g.running && !unchanged {
			g.running, due = true, append(due, g)
		}
	}
	c.looping = len(c.groups) > 0
	return due, c.looping
}

// round returns once every check has begun.
func (c *Checker) round(due []*group) {
	var taken atomic.Int64
	work := func() {
		for i := taken.Add(1); i <= int64(len(due)); i = taken.Add(1) {
			c.run(due[i-1])
		}
	}
	for workers := 1; taken.Load() < int64(len(due)); workers *= 2 {
		for range min(workers, len(due)) {
			go work()
		}
		time.Sleep(doubleWorkersEvery)
	}
}

func (c *Checker) run(g *group) {
	var version int64
	if g.Version != nil {
		version = g.Version() // first, so that a change during the check brings another
	}
	c.runs.Add(1)
	began := time.Now()
	err := g.ask()

	c.mu.Lock()
	defer c.mu.Unlock()
	g.running = false
	if err == nil {
		g.passed, g.version, g.failingSince = began, version, time.Time{}
		return
	}
	if g.failingSince.IsZero() {
		g.failingSince = began
	}
	if errors.Is(err, ErrRevoked) || time.Since(g.failingSince) >= maxUnanswered {
		klog.V(2).InfoS("Ending open requests", "count", len(g.requests), "cause", err)
		c.ended.Add(int64(len(g.requests)))
		c.forget(g)
		for cancel := range g.requests {
			(*cancel)()
		}
	}
}

// ask survives a panic, as the request's own handler would.
func (g *group) ask() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), maxUnanswered)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			utilruntime.HandleErrorWithContext(ctx, nil, "The check of an open request panicked", "panic", cause)
			err = ErrRevoked
		}
	}()
	return g.Run(ctx)
}
