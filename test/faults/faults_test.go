package faults

import (
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

// server is a process that clients can find over its restarts.
type server struct {
	*kit.Process
	index int
	// relay leads to the external etcd, if there is one.
	relay *kit.Relay
	// endpoint is nil while it is down.
	endpoint atomic.Pointer[endpoint]
}

// startServer starts one with its own etcd, or a replica on the etcd at a URL.
func startServer(t *testing.T, index int, etcd string) *server {
	s, flags := &server{index: index}, []string{"--shard-base-url", "https://coppice.example"}
	if etcd != "" {
		s.relay = kit.NewRelay(t, etcd, nil)
		flags = append(flags, "--etcd-servers", s.relay.URL, kit.KeyFile(t))
	}
	s.Process = kit.StartProcess(t, flags...)
	s.publish(t)
	return s
}

func (s *server) publish(t *testing.T) {
	admin, err := rest.HTTPClientFor(s.Admin.Config)
	kit.Must(t, err)
	master, err := rest.HTTPClientFor(s.Master.Config)
	kit.Must(t, err)
	s.endpoint.Store(&endpoint{server: s.index, url: s.URL, admin: admin, master: master})
}

// nemesis does harm to the servers of a run. Where it sleeps, that is the length of a fault.
type nemesis struct {
	*client
	rounds int
}

// round kills one server, after some lesser fault. The first rounds bring each of those in turn.
func (n *nemesis) round() {
	s := pick(n.dice, n.servers...)
	n.inflict("kill", n.kill, s)
	n.advance(5 + n.IntN(20))
	switch turn := n.rounds % 6; {
	case turn == 0:
		n.inflict("compaction", n.compact, s)
	case turn == 1, turn == 4:
		n.inflict("pause", n.pause, pick(n.dice, n.servers...))
	case turn == 2 && s.relay != nil:
		n.inflict("partition", n.partition, pick(n.dice, n.servers...))
	}
	n.advance(5 + n.IntN(20))
	n.rounds++
	n.generation.Store(int64(n.rounds / 3))
}

func (n *nemesis) inflict(what string, fault func(*server), s *server) {
	start := n.now()
	fault(s)
	n.note(func(h *history.History) {
		h.Faults = append(h.Faults, history.Fault{
			Span: history.Span{Start: start, End: n.now()}, What: fmt.Sprint(what, " of server ", s.index),
		})
	})
}

func (n *nemesis) moment() time.Duration { return time.Duration(n.IntN(200)) * time.Millisecond }

func (n *nemesis) kill(s *server) {
	s.Kill()
	s.endpoint.Store(nil)
	if n.oneIn(5) { // and again, as it recovers
		s.Launch()
		time.Sleep(n.moment())
		s.Kill()
	}
	s.Restart("--etcd-compaction-interval", pick(n.dice, "100ms", "400ms"))
	s.publish(n.t)
}

// compact waits until the present is no longer in the store's history. The server must have a short interval.
// A watcher sleeps through that, since the others resume at once and seldom expire.
func (n *nemesis) compact(s *server) {
	sleeper := &watcher{client: n.newClient(), scope: history.Scope{Resource: configMaps, Workspace: n.workspaces[0]}}
	if list := (&history.List{Scope: sleeper.scope}); sleeper.list(s.endpoint.Load(), list) == http.StatusOK {
		sleeper.begin(list)
		defer sleeper.stream(n.t.Context(), s.endpoint.Load(), url.Values{"resourceVersion": {fmt.Sprint(sleeper.position)}})
		n.advance(20)
	}
	present := max(n.began, n.latest.Load())
	kit.Eventually(n.t, func() error {
		list := &history.List{Scope: history.Scope{Resource: configMaps, Workspace: n.workspaces[0]}, Exactly: present}
		if code := n.list(s.endpoint.Load(), list); code != http.StatusGone {
			return fmt.Errorf("a list at revision %d gets %d", present, code)
		}
		return nil
	})
}

func (n *nemesis) pause(s *server) {
	s.Signal(syscall.SIGSTOP)
	n.leaveBehind(s)
	s.Signal(syscall.SIGCONT)
}

// partition cuts a replica off from etcd, and loses what was on its way.
func (n *nemesis) partition(s *server) {
	defer s.relay.Freeze()()
	n.leaveBehind(s)
	s.relay.Disconnect()
}

// leaveBehind lets any other server go on writing, and then has reads wait at the stalled one, to tempt it to stale answers.
func (n *nemesis) leaveBehind(s *server) {
	if len(n.servers) > 1 {
		n.advance(20)
	}
	for range 4 {
		c, e := n.newClient(), s.endpoint.Load()
		n.working.Go(func() { c.call(e, &history.Call{Verb: history.Get, Key: c.anyKey()}) })
	}
	c, e := n.newClient(), s.endpoint.Load()
	n.working.Go(func() { c.list(e, &history.List{Scope: c.anyScope()}) })
	time.Sleep(n.moment())
}
