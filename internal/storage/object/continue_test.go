package object_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// FuzzContinue pages on from any token. It must be refused as the client's mistake, or give the end of the very list that was asked for.
func FuzzContinue(f *testing.F) {
	db, pods := kvtest.Open(f, kvtest.Embedded(f), kv.Options{}), object.BuiltIn("", "pods")
	s := &object.Storage{
		Objects: &object.Store{DB: db}, Prefix: "/pods", Codec: podCodec{}, New: func() runtime.Object { return &example.Pod{} },
	}
	kit.Must(f, s.Objects.Freeze(object.Pipeline{}))
	var all []string
	// The selections have neighbours on both sides, and some whose names start like their own.
	for _, cluster := range []string{"a", "b", "b1", "c"} {
		for _, namespace := range []string{"m", "n", "n1"} {
			for _, name := range []string{"x", "y"} {
				all = append(all, cluster+"/"+namespace+"/"+name)
				pod := &example.Pod{
					ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: example.PodSpec{Hostname: all[len(all)-1]},
				}
				ctx := object.WithTarget(f.Context(), &object.Target{Resource: pods, Cluster: logicalcluster.ID(cluster)})
				kit.Must(f, s.Create(ctx, "/pods/"+namespace+"/"+name, pod, nil, 0))
			}
		}
	}
	index := kv.Indexes.In("consumers")
	kvtest.Put(f, db, index.Key("b", "binding"), "")
	filled := kvtest.Put(f, db, index.Key("c", "binding"), "")
	kit.Must(f, db.Compact(f.Context(), filled))

	selections := []struct {
		target object.Target
		key    string
		want   []string
	}{
		{object.Target{Resource: pods, Cluster: "b"}, "/pods/n", all[8:10]},
		{object.Target{Resource: pods, Cluster: "b"}, "/pods", all[6:12]},
		{
			object.Target{Resource: pods, Cluster: logicalcluster.Wildcard}, "/pods/n",
			slices.Concat(all[2:4], all[8:10], all[14:16], all[20:22]),
		},
		{
			object.Target{
				Resource: pods, Cluster: logicalcluster.Wildcard, Filter: object.Filter{Among: index},
			}, "/pods", slices.Concat(all[6:12], all[18:]),
		},
	}
	for _, start := range []string{"/", `x\u0000`, "n/x", "b/n/y", "b1", "a/m", "../a/", "/../../c", "n/../..", "~", "%2E%2E/a"} {
		for _, revision := range []int64{-1, 1, filled, filled + 1} {
			f.Add(fmt.Sprintf(`{"v":"meta.k8s.io/v1","rv":%d,"start":"%s"}`, revision, start), uint8(len(start)))
		}
	}
	f.Fuzz(func(t *testing.T, token string, limit uint8) {
		for _, selection := range selections {
			var got []string
			predicate := storage.Everything
			predicate.Limit, predicate.Continue = int64(limit%5), base64.RawURLEncoding.EncodeToString([]byte(token))
			for more := true; more; more = predicate.Continue != "" {
				var list example.PodList
				err := s.GetList(object.WithTarget(t.Context(), &selection.target), selection.key,
					storage.ListOptions{Recursive: true, Predicate: predicate}, &list)
				if err != nil {
					var status apierrors.APIStatus
					if errors.As(storageerrors.InterpretListError(err, pods.GroupResource()), &status) && got == nil &&
						(status.Status().Code < http.StatusInternalServerError || storage.IsTooLargeResourceVersion(err)) {
						break
					}
					t.Fatalf("after %q, the list of %s in %s gives %v", got, selection.key, selection.target.Cluster, err)
				}
				for _, pod := range list.Items {
					got = append(got, pod.Spec.Hostname)
				}
				predicate.Continue = list.Continue
				if len(got) > len(selection.want) || (list.Continue != "" && len(list.Items) == 0) {
					t.Fatalf("the pages do not end: %q", got)
				}
			}
			if !slices.Equal(got, selection.want[len(selection.want)-len(got):]) {
				t.Fatalf("%q is not the end of %q", got, selection.want)
			}
		}
	})
}
