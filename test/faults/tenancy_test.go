package faults

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

const (
	movesPerGame = 150
	master       = "master"
)

type value = history.Value

func TestTenancy(t *testing.T) {
	t.Parallel()
	for i := range uint64(*games) {
		t.Run(fmt.Sprint("seed ", *seed+i), func(t *testing.T) {
			g := newGame(t, *seed+i)
			// A game in which nobody got to see anything proves too little, so it goes on.
			for len(g.moves) < movesPerGame || g.seen["gadgets in a view"] == 0 || g.seen["configmaps in a view"] == 0 {
				if m := g.anyMove(); m != nil {
					g.play(m)
				}
			}
			g.server.Check()
			t.Logf("%d moves: %v", len(g.moves), g.seen)
		})
	}
}

// game plays random moves on a server and on the model. Its seed decides them all.
type game struct {
	dice
	t       *testing.T
	server  *kit.Process
	clients map[string]*kit.Client
	// workspaces has the living ones and the last few that have gone, oldest first.
	workspaces []*workspace
	values     int

	moves []string
	seen  map[string]int
}

func newGame(t *testing.T, seed uint64) *game {
	var tokens string
	for _, user := range users {
		tokens += fmt.Sprintf("%s,%[1]s,%[1]s\n", user)
	}
	g := &game{dice: newDice(seed, 0), t: t, seen: map[string]int{}}
	g.server = kit.StartProcess(t, "--token-auth-file", kit.WriteFile(t, "tokens.csv", tokens))
	g.connect()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("The moves:\n%s\nTo play them again:\n  go test ./test/faults -run TestTenancy -seed %d -games 1",
				strings.Join(g.moves, "\n"), seed)
		}
	})

	owned := strings.Replace(kit.Workspace("top", ""), "metadata: {",
		`metadata: {annotations: {experimental.tenancy.kcp.io/owner: '{"username":"ann"}'}, `, 1)
	top := newWorkspace("root:top", g.server.Master.In("root").Post(kit.Workspaces, owned).OK().Field(".spec.cluster"), "ann")
	g.workspaces = []*workspace{top}
	g.play(top.role("x", mayEnter, mayNest, mayBind))
	g.play(top.assign("bob", "x"))
	g.play(top.assign("cat", "x"))
	return g
}

func (g *game) connect() {
	g.clients = map[string]*kit.Client{master: g.server.Master}
	for _, user := range users {
		config := rest.CopyConfig(g.server.Master.Config)
		config.BearerToken = user
		g.clients[user] = kit.NewClient(g.t, config)
	}
}

func (g *game) living() []*workspace {
	return slices.DeleteFunc(slices.Clone(g.workspaces), func(w *workspace) bool { return w.gone })
}

// play makes a move, perhaps with a crash in the middle, and then has everybody look around.
func (g *game) play(m *move) {
	g.t.Helper()
	before := predict(g.workspaces)
	g.moves = append(g.moves, m.String())
	// Most of what a crash can break is work in the background.
	if m.refusal == 0 && (g.oneIn(25) || (m.pace != atOnce && g.oneIn(5)) || (strings.HasSuffix(m.url, kit.Workspaces) && g.oneIn(3))) {
		g.crashDuring(m)
	} else if answer, err := g.send(m); err != nil {
		g.t.Fatal(err)
	} else if m.refusal != 0 {
		answer.Want(m.refusal)
		g.seen["refusals"]++
	} else {
		answer.OK()
	}
	if m.refusal == 0 {
		m.effect()
	}
	for _, w := range g.workspaces {
		w.settle()
	}
	g.compare(before, predict(g.workspaces), m.pace)
	if len(g.workspaces)-len(g.living()) > 2 {
		oldest := slices.IndexFunc(g.workspaces, func(w *workspace) bool { return w.gone })
		g.workspaces = slices.Delete(g.workspaces, oldest, oldest+1)
	}
}

func (g *game) send(m *move) (*kit.Response, error) {
	contentType, body := "application/json", []byte(nil)
	if m.method == http.MethodPatch {
		contentType = "application/merge-patch+json"
	}
	if m.body != "" {
		body = kit.JSON(g.t, m.body)
	}
	return g.clients[m.user].Try(m.method, m.url, contentType, body)
}

// crashDuring kills the server during the request or the work that it leaves. Only a request that got no answer is repeated.
func (g *game) crashDuring(m *move) {
	g.t.Helper()
	g.moves[len(g.moves)-1] += " CRASH"
	g.seen["crashes"]++
	answers := make(chan *kit.Response, 1)
	go func() {
		answer, err := g.send(m)
		if err != nil {
			answer = nil
		}
		answers <- answer
	}()
	var answer *kit.Response
	select {
	case answer = <-answers:
		g.server.Kill()
	case <-time.After(time.Duration(g.IntN(10000)) * time.Microsecond):
		g.server.Kill()
		answer = <-answers
	}
	g.server.Restart()
	g.connect()
	if answer != nil {
		answer.OK()
		return
	}
	g.seen["lost answers"]++
	answer, err := g.send(m)
	kit.Must(g.t, err)
	if doneBefore := map[string]int{
		http.MethodPost: http.StatusConflict, http.MethodDelete: http.StatusNotFound,
	}; answer.Code != doneBefore[m.method] {
		answer.OK()
	}
}

// compare waits until all answers are those of the model. At no time may anybody see what the pace forbids.
func (g *game) compare(before, after sights, pace pace) {
	g.t.Helper()
	kit.Eventually(g.t, func() (difference error) {
		for q, want := range after {
			got := g.look(q)
			if got.code == want.code && slices.Equal(got.items, want.items) {
				continue
			}
			difference = fmt.Errorf("%s lists %s and gets %v, where the model has %v", q.user, q.url, got, want)
			forbidden := func(item string) bool {
				return !slices.Contains(want.items, item) && (pace != inTheEnd || !slices.Contains(before[q].items, item))
			}
			if pace == atOnce || got.code >= http.StatusInternalServerError || slices.ContainsFunc(got.items, forbidden) {
				g.t.Fatal(difference)
			}
		}
		return difference
	})
	for q, sight := range after {
		if strings.HasPrefix(q.url, "/services/") {
			g.seen[q.url[strings.LastIndex(q.url, "/")+1:]+" in a view"] += len(sight.items)
		}
	}
}

func (g *game) look(q question) sight {
	g.t.Helper()
	answer := g.clients[q.user].Get(q.url)
	got := sight{code: answer.Code}
	var list document
	answer.Into(&list)
	for _, item := range list.Items {
		if object := item.object(""); item.ours() {
			got.items = append(got.items,
				fmt.Sprintf("%s/%s=%s%s", object.Workspace, object.Name, object.Value, item.condition("APIExportValid")))
		}
	}
	slices.Sort(got.items)
	return got
}
