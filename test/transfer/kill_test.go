package transfer

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// writers keep changing ConfigMaps of their own, and remember what has been acknowledged.
type writers struct {
	group sync.WaitGroup
	stop  atomic.Bool
	// acknowledged has, for each writer, the last count that it has stored. created has the names that were made.
	acknowledged [2]atomic.Int64
	created      sync.Map
}

// startWriters fails the test for any error, unless a shard may be down. Then it still does for a false 403 or 404.
func startWriters(t *testing.T, c *kit.Client, mayBeDown bool) *writers {
	w := &writers{}
	write := func(method, path, contentType, body string) bool {
		answer, err := c.Try(method, path, contentType, []byte(body))
		switch {
		case err == nil && answer.Code < http.StatusMultipleChoices:
			return true
		case err == nil && answer.Header.Get("Retry-After") != "":
		case !mayBeDown || (err == nil && answer.Code < http.StatusInternalServerError):
			t.Errorf("%s %s: %v %v", method, path, answer, err)
		}
		time.Sleep(10 * time.Millisecond) // which leaves the processors to the shard that is starting
		return false
	}
	for i := range w.acknowledged {
		counter := fmt.Sprint("counter-", i)
		c.Post(kit.ConfigMaps, kit.ConfigMap("name: "+counter)).OK()
		w.group.Go(func() {
			for n := int64(1); !w.stop.Load() && !t.Failed(); n++ {
				patch := fmt.Sprintf(`{"data":{"n":"%d"}}`, n)
				if write(http.MethodPatch, kit.ConfigMaps+"/"+counter, "application/merge-patch+json", patch) {
					w.acknowledged[i].Store(n)
				}
				name := fmt.Sprintf("w%d-%d", i, n)
				if !write(http.MethodPost, kit.ConfigMaps, "application/json", fmt.Sprintf(`{"metadata":{"name":%q}}`, name)) {
					continue
				}
				if n%8 == 0 {
					w.created.Store(name, true)
				} else if write(http.MethodDelete, kit.ConfigMaps+"/"+name, "", "") {
					w.created.Store(name, false)
				}
			}
		})
	}
	t.Cleanup(w.finish)
	return w
}

func (w *writers) finish() {
	w.stop.Store(true)
	w.group.Wait()
}

// awaitProgress returns once a write has gone through.
func (w *writers) awaitProgress(t *testing.T) {
	t.Helper()
	before := w.acknowledged[0].Load()
	kit.Eventually(t, func() error {
		if w.acknowledged[0].Load() < before+2 && !t.Failed() {
			return errors.New("no write goes through")
		}
		return nil
	})
}

func (w *writers) wantNothingLost(c *kit.Client) {
	c.T.Helper()
	w.finish()
	for i := range w.acknowledged {
		stored, err := strconv.ParseInt(c.Get(fmt.Sprint(kit.ConfigMaps, "/counter-", i)).Field(".data.n"), 10, 64)
		if want := w.acknowledged[i].Load(); err != nil || stored < want {
			c.T.Errorf("the counter %d is %d (%v), and %d was acknowledged", i, stored, err, want)
		}
	}
	present := sets.New(strings.Fields(c.Get(kit.ConfigMaps).OK().Field(kit.Names))...)
	for name, exists := range w.created.Range {
		if present.Has(name.(string)) != exists {
			c.T.Errorf("%s: exists is %t, and the opposite was acknowledged", name, !exists.(bool))
		}
	}
}

func TestClientsSeeNoErrorWhileAWorkspaceMoves(t *testing.T) {
	t.Parallel()
	moveUnderLoad(t, sharded(t), nil)
}

// The clients use another replica than the one that leads, and so runs the move.
func TestReplicasOnExternalEtcdsFollowAMove(t *testing.T) {
	t.Parallel()
	in, etcd := single(t, "--etcd-servers="+kit.Etcd(t)), "--etcd-servers="+kit.Etcd(t)
	key := kit.KeyFile(t)
	leader := in.root.AddShard("alpha", etcd, key, in.flags[1])
	in.alpha = kit.StartProcess(t, "--join", leader.JoinFile, etcd, key, in.flags[1], "--secure-port=0")
	moveUnderLoad(t, in, in.alpha)
	in.run(in.Client, "create", "workspace", "clone", "--from", "shop", "--location-selector", "name=alpha")
	remove(in.Client, "clone")
	in.run(in.Client, "undelete", "clone")
	in.In("root:clone").Get(kit.ConfigMaps + "/counter-0").OK()
}

// moveUnderLoad has the writers use a server, or else the installation's own address.
func moveUnderLoad(t *testing.T, in *installation, through *kit.Process) {
	shop := in.CreateChild("shop", kit.On("root"))
	if through != nil {
		shop = shop.Through(through)
	}
	w := startWriters(t, shop, false)
	w.group.Go(func() {
		for !w.stop.Load() {
			want := w.acknowledged[0].Load()
			answer, err := shop.Through(in.alpha).Try(http.MethodGet, kit.ConfigMaps+"/counter-0", "", nil)
			if err != nil || answer.Code != http.StatusOK {
				t.Errorf("a read has failed: %v %v", answer, err)
				return
			}
			if got, _ := strconv.ParseInt(answer.Field(".data.n"), 10, 64); got < want {
				t.Errorf("read %d after %d was acknowledged", got, want)
			}
		}
	})
	for _, to := range slices.Repeat([]string{"alpha", "root"}, 4) {
		in.run(in.Client, "move", "shop", "--to-shard", to)
		w.awaitProgress(t)
	}
	w.wantNothingLost(shop)
}

// Each kill follows the line with which the source logs a step.
func TestEitherShardIsKilledInEveryPhaseOfAMove(t *testing.T) {
	t.Parallel()
	in := single(t, "-v=2")
	in.alpha = in.root.AddShard("alpha", in.flags...)
	beta := in.root.AddShard("beta", in.flags...)
	shards := map[string]*kit.Process{"alpha": in.alpha, "beta": beta}
	shop := in.CreateChild("shop", kit.On("alpha"))
	for i := range 200 {
		shop.Post(secrets, fmt.Sprintf("{metadata: {name: s%d}, stringData: {a: %s}}", i, strings.Repeat("x", 10_000))).OK()
	}
	id, w, random := idOf(shop), startWriters(t, shop, true), rand.New(rand.NewPCG(*seed, 0))
	t.Log("the seed is", *seed)
	from, to := "alpha", "beta"
	for round, offset := 0, random.IntN(len(steps)); round < *kills; round++ {
		step, victim := steps[(offset+round/2)%len(steps)], []string{from, to}[round%2]
		name := fmt.Sprint("round-", round)
		reached := shards[from].AwaitLog(step)
		in.Post(migrations, migration(name, id, to)).OK()
		reached()
		if round >= 2*len(steps) { // after one round of each, the kills spread over what lies between the steps
			time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
		}
		shards[victim].Kill()
		t.Logf("killed %s, after %q on the way from %s to %s", victim, step, from, to)
		shards[victim].Restart()
		in.Await(migrations+"/"+name, phase, "Completed")
		w.awaitProgress(t)
		const clusters = "/clusters/*/apis/core.kcp.io/v1alpha1/logicalclusters"
		shards[to].Master.Get(clusters).Has(kit.Names, "cluster")
		shards[from].Master.Get(clusters).Has(kit.Names, "")
		from, to = to, from
	}
	w.wantNothingLost(shop)
	if got := len(strings.Fields(shop.Get(secrets).Field(kit.Names))); got != 200 {
		t.Errorf("%d Secrets are left of 200", got)
	}
}

// steps are what the source logs as it passes them.
var steps = []string{`step="begun"`, `step="copied"`, `step="frozen"`, `step="committed"`, `step="handed over"`, `step="published"`}
