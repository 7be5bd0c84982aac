package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
)

// rig is a server in a process of its own, on an etcd that the test can read,
// and that can stop answering after a chosen number of writes.
type rig struct {
	*kit.Process
	t       *testing.T
	etcd    *clientv3.Client
	address string

	mu sync.Mutex
	// left counts down the writes until the crash. It is negative while none is planned.
	left    int
	tripped bool
}

func newRig(t *testing.T, flags ...string) *rig {
	r := &rig{t: t, left: -1}
	address := kit.Etcd(t, grpc.ChainUnaryInterceptor(r.intercept))
	r.etcd, r.address = kvtest.Client(t, address), address
	// Published URLs stay the same over restarts, so that a restart itself writes nothing.
	r.Process = kit.StartProcess(t, append(flags, "--etcd-servers", address, "--shard-base-url", "https://coppice.invalid")...)
	return r
}

func (r *rig) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	txn, _ := request.(*etcdserverpb.TxnRequest)
	if !slices.ContainsFunc(txn.GetSuccess(), func(op *etcdserverpb.RequestOp) bool { return op.GetRequestRange() == nil }) {
		return handle(ctx, request)
	}
	r.mu.Lock()
	r.tripped = r.tripped || r.left == 0
	if r.tripped {
		r.mu.Unlock()
		<-ctx.Done() // until the process is killed
		return nil, status.Error(codes.Unavailable, "the server has crashed")
	}
	defer r.mu.Unlock()
	response, err := handle(ctx, request)
	if done, _ := response.(*etcdserverpb.TxnResponse); done.GetSucceeded() {
		r.left--
	}
	return response, err
}

func (r *rig) plan(writes int) (tripped bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tripped, r.left, r.tripped = r.tripped, writes, false
	return tripped
}

// crashAfter sends a request, lets that many writes commit, kills the server at
// the next one, and restarts it. It reports false if the work needed no more.
func (r *rig) crashAfter(writes int, method, url, body string) (crashed bool) {
	r.t.Helper()
	r.plan(writes)
	answered := make(chan struct{})
	go func(client *kit.Client, body []byte) {
		defer close(answered)
		_, _ = client.Try(method, url, "application/json", body) // it fails if the crash comes first
	}(r.Admin, kit.JSON(r.t, body))
	kit.Eventually(r.t, func() error {
		r.mu.Lock()
		crashed = r.tripped
		r.mu.Unlock()
		if crashed {
			return nil
		}
		select {
		case <-answered:
			return r.idle()
		default:
			return fmt.Errorf("%s %s has not been answered", method, url)
		}
	})
	if !crashed {
		r.plan(-1)
		return false
	}
	r.Kill()
	<-answered
	kit.Check(r.t, "--etcd-servers", r.address)
	r.plan(-1)
	// The dead leader's lease would run out in a few seconds.
	leases, err := r.etcd.Leases(r.t.Context())
	kit.Must(r.t, err)
	for _, lease := range leases.Leases {
		_, err := r.etcd.Revoke(r.t.Context(), lease.ID)
		kit.Must(r.t, err)
	}
	r.Restart()
	return true
}

// keys lists all that is stored below a prefix, but for the store's own bookkeeping.
func (r *rig) keys(prefix string) (keys []string) {
	r.t.Helper()
	found, err := r.etcd.Get(r.t.Context(), "/coppice/"+prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	kit.Must(r.t, err)
	for _, kv := range found.Kvs {
		if key := strings.TrimPrefix(string(kv.Key), "/coppice/"); prefix != "" || !strings.HasPrefix(key, "m/") {
			keys = append(keys, key)
		}
	}
	return keys
}

// idle returns nil once the server leads and has no work left.
func (r *rig) idle() error {
	if open := r.keys("w/"); len(open) > 0 || r.keys("m/leader") == nil {
		return fmt.Errorf("the server does not lead, or has the jobs %v", open)
	}
	return nil
}

// added returns the keys that have come since before, once the server is idle.
func (r *rig) added(before []string) []string {
	r.t.Helper()
	kit.Eventually(r.t, r.idle)
	now := r.keys("")
	if missing := slices.DeleteFunc(slices.Clone(before), func(key string) bool { return slices.Contains(now, key) }); len(missing) > 0 {
		r.t.Fatalf("keys have been lost: %v", missing)
	}
	return slices.DeleteFunc(now, func(key string) bool { return slices.Contains(before, key) })
}

func (r *rig) baseline() []string {
	kit.Eventually(r.t, r.idle)
	return r.keys("")
}

// keyBudget is for the Workspace, its path, its LogicalCluster, its pack, and the key by which its creator finds it.
const keyBudget = 5

func TestFreshWorkspaceKeepsToItsKeyBudget(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	before := r.baseline()
	id := r.Admin.Create(kit.Workspace("w", "")).Field(".spec.cluster")
	if keys := r.added(before); len(keys) > keyBudget || !slices.Contains(keys, "p/root:w") {
		t.Errorf("a workspace has %d keys:\n%s", len(keys), strings.Join(keys, "\n"))
	}
	// A change gives it a key of its own.
	r.Admin.In(id).Patch(kit.ConfigMaps+"/kube-root-ca.crt", "{metadata: {labels: {a: b}}}").Want(http.StatusOK, "CERTIFICATE")
	rootCA, err := r.etcd.Get(t.Context(), "/coppice/o/core/configmaps/-/"+id+"/default/kube-root-ca.crt")
	kit.Must(t, err)
	if len(rootCA.Kvs) != 1 || strings.Contains(string(rootCA.Kvs[0].Value), "CERTIFICATE") {
		t.Errorf("kube-root-ca.crt is not stored by reference: %v", rootCA.Kvs)
	}
}

func TestUnbindingLeavesNoKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	kit.ExportGadgets(r.Admin)
	r.Admin.Create(kit.Workspace("t0", "")).OK()
	before, tenant := r.baseline(), r.Admin.In("root:t0")
	tenant.Create(kit.Binding("gadgets", "root", "gadgets")).OK()
	tenant.Create(kit.Gadget("name: a")).OK()
	tenant.Delete(kit.Bindings + "/gadgets").OK()
	if keys := r.added(before); len(keys) > 0 {
		t.Errorf("keys are left: %v", keys)
	}
}

func TestCrashAtEachStepOfACreation(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	kit.ExportGadgets(r.Admin)
	r.Admin.Create(workspaceType("shop", extendsUniversal+", defaultAPIBindings: [{export: gadgets}]")).OK()
	before := r.baseline()
	for step, crashed := 0, true; crashed; step++ {
		crashed = r.crashAfter(step, http.MethodPost, kit.Workspaces, kit.Workspace("w", ofType("shop")))
		if keys := r.added(before); step == 0 {
			if !crashed || len(keys) > 0 {
				t.Fatalf("a crash before the first write left %v", keys)
			}
			continue
		}
		r.Admin.Get(kit.Workspaces+"/w").Has(phase, "Ready")
		inside := r.Admin.In("root:w")
		inside.Get("/api/v1/serviceaccounts").Has(".items[*].metadata.namespace", "default kube-system")
		inside.Get(kit.Bindings).Has(".items[*].status.phase", "Bound Bound Bound")
		inside.Get(clusterRoleBindings).Has(kit.Names, "workspace-admin")
		deleteWorkspace(r.Admin, "w")
		r.Admin.Delete("/deleted-workspaces?name=w").OK()
		if keys := r.added(before); len(keys) > 0 || (!crashed && step < 3) {
			t.Fatalf("step %d left %v; crashed: %v", step, keys, crashed)
		}
	}
	r.Check()
}

func TestCrashAtEachStepOfADeletion(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	before := r.baseline()
	for step, crashed := 1, true; crashed; step++ {
		r.Admin.Create(kit.Workspace("w", universal)).OK()
		top, child := r.Admin.In("root:w"), r.Admin.In("root:w:child")
		kit.ExportGadgets(top)
		top.Create(workspaceType("shop", "defaultAPIBindings: [{export: gadgets}]")).OK()
		top.Create(kit.Workspace("child", ofType("shop"))).Has(phase, "Ready")
		child.Create("{apiVersion: v1, kind: Namespace, metadata: {name: default}}").OK()
		child.Create(kit.CRD("Thing", "Cluster", "")).OK()
		uid := child.Create("{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}}").Field(".metadata.uid")
		child.Create(kit.Gadget("name: a, ownerReferences: [{apiVersion: example.io/v1, kind: Thing, name: a, uid: " + uid + "}]")).OK()
		kit.Eventually(t, r.idle)

		crashed = r.crashAfter(step, http.MethodDelete, kit.Workspaces+"/w", "{}")
		// All of it has been kept, whatever the step, and nothing else is left.
		r.Admin.AwaitCode(kit.Workspaces+"/w", http.StatusNotFound)
		r.Admin.Post("/deleted-workspaces?name=w", "{}").OK()
		r.Admin.Await(kit.Workspaces+"/w", phase, "Ready")
		r.Admin.In("root:w:child").Get(kit.Gadgets+"/a").Has(".metadata.ownerReferences[0].uid", uid)
		deleteWorkspace(r.Admin, "w")
		r.Admin.Delete("/deleted-workspaces?name=w").OK()
		if keys := r.added(before); len(keys) > 0 || (!crashed && step < 10) {
			t.Fatalf("step %d left %v; crashed: %v", step, keys, crashed)
		}
	}
	r.Check()
}
