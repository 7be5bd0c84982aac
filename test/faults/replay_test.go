package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// trap is an etcd that springs once, after it has committed a key with the word "once-".
type trap struct {
	url    string
	spring atomic.Pointer[func() error]
	// failReads fails all calls about the key "once-b".
	failReads atomic.Bool
}

func newTrap(t *testing.T) *trap {
	e, word := &trap{}, []byte("once-")
	e.url = kit.Etcd(t,
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if e.failReads.Load() && strings.Contains(fmt.Sprint(request), "once-b") {
				return nil, errors.New("the read has failed")
			}
			response, err := handle(ctx, request)
			txn, _ := request.(*etcdserverpb.TxnRequest)
			done, _ := response.(*etcdserverpb.TxnResponse)
			hasWord := func(op *etcdserverpb.RequestOp) bool { return bytes.Contains(op.GetRequestPut().GetKey(), word) }
			if done.GetSucceeded() && slices.ContainsFunc(txn.GetSuccess(), hasWord) {
				if spring := e.spring.Swap(nil); spring != nil {
					err = (*spring)()
				}
			}
			return response, err
		}))
	return e
}

func (e *trap) set(spring func() error) { e.spring.Store(&spring) }

// createOnce sends one create with client-go, and demands that it fails and has made one object.
func createOnce(t *testing.T, c *kit.Client, whenOver func()) {
	t.Helper()
	_, err := kubernetes.NewForConfigOrDie(c.Config).CoreV1().ConfigMaps("default").
		Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "once-"}}, metav1.CreateOptions{})
	if !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "may or may not have been applied") {
		t.Errorf("the create has ended with %v", err)
	}
	whenOver()
	if names := c.Get(kit.ConfigMaps).OK().Field(kit.Names); strings.Count(names, "once-") != 1 {
		t.Errorf("one create has made %s", names)
	}
}

func TestAWriteWhoseAnswerIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	etcd := newTrap(t)
	admin := kit.StartProcess(t, "--etcd-servers", etcd.url).Admin
	etcd.set(func() error { return rpctypes.ErrGRPCTimeoutDueToLeaderFail })
	createOnce(t, admin, func() {})

	// Here some writes are known to have succeeded, and what follows them in the request fails.
	for _, name := range []string{"a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8", "once-b"} {
		admin.Create(kit.ConfigMap("name: " + name + ", labels: {held: 'yes'}, finalizers: [example.io/hold]")).OK()
	}
	etcd.failReads.Store(true)
	answer := admin.Delete(kit.ConfigMaps+"?labelSelector=held").Want(http.StatusServiceUnavailable, "try again")
	if answer.Header.Get("Retry-After") != "" {
		t.Errorf("Retry-After with %s", answer)
	}
	if answer := admin.Delete(kit.ConfigMaps + "/once-b").Want(http.StatusServiceUnavailable); answer.Header.Get("Retry-After") == "" {
		t.Errorf("no Retry-After, though nothing was written, with %s", answer)
	}
}

func TestAForwardedWriteWhoseAnswerIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	etcd, root := newTrap(t), kit.StartRoot(t)
	alpha := root.AddShard("alpha", "--etcd-servers", etcd.url)
	root.Admin.Create(kit.Workspace("far", kit.On("alpha"))).OK()
	far := root.Admin.In("root:far")
	etcd.set(func() error {
		alpha.Kill()
		return nil
	})
	createOnce(t, far, func() {
		// A write that has reached nobody can be sent again.
		if answer := far.Post(kit.ConfigMaps, kit.ConfigMap("name: a")).Want(
			http.StatusServiceUnavailable); answer.Header.Get("Retry-After") == "" {
			t.Errorf("no Retry-After with %s", answer)
		}
		alpha.Restart()
	})
}
