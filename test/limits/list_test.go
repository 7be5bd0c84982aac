package limits

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// These lists are too large for one part, so the server joins several as it sends them.
func TestALargeListIsWholeInEveryFormat(t *testing.T) {
	t.Parallel()
	const count, size, ours = 45, 200 << 10, "?fieldSelector=metadata.name!=kube-root-ca.crt"
	ws := newSpace(t)
	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "text: {type: string}")).OK()
	var names []string
	text := strings.Repeat("x", size) + "\n- a: ]\nitems:"
	for i := range count {
		names = append(names, fmt.Sprintf("n%02d", i))
		send(ws.Client, http.MethodPost, kit.ConfigMaps, jsonType,
			fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"text": %q}}`, names[i], text)).OK()
		send(ws.Client, http.MethodPost, things, jsonType,
			fmt.Sprintf(`{"apiVersion": "example.io/v1", "kind": "Thing", "metadata": {"name": %q}, "spec": {"text": %q}}`,
				names[i], text)).OK()
	}

	type item struct {
		metav1.ObjectMeta `json:"metadata"`
		Data, Spec        struct{ Text string }
	}
	type list struct {
		Kind            string
		metav1.ListMeta `json:"metadata"`
		Items           []item
		Rows            []struct{ Object item }
	}
	check := func(format string, got list, want []string, whole bool) {
		t.Helper()
		for _, row := range got.Rows {
			got.Items = append(got.Items, row.Object)
		}
		if !slices.EqualFunc(got.Items, want, func(i item, name string) bool {
			return i.Name == name && (!whole || i.Data.Text+i.Spec.Text == text)
		}) {
			t.Errorf("%s: the %d items are not the %d that were stored", format, len(got.Items), len(want))
		}
		if got.ResourceVersion == "" || got.Kind == "" {
			t.Errorf("%s: the list has the kind %q and the version %q", format, got.Kind, got.ResourceVersion)
		}
	}
	const table = "application/json;as=Table;v=v1;g=meta.k8s.io"
	for _, url := range []string{kit.ConfigMaps + ours, things + ours} {
		for _, c := range []struct{ accept, query string }{
			{jsonType, ""}, {jsonType, "&pretty=true"}, {"application/yaml", ""}, {table, "&includeObject=Object"},
		} {
			read := func(query string) (got list) {
				body := ws.With("Accept", c.accept).Get(url + c.query + query).OK().Body
				if c.accept == "application/yaml" {
					kit.Must(t, yaml.Unmarshal(body, &got))
				} else {
					kit.Must(t, json.Unmarshal(body, &got))
				}
				return got
			}
			first := read("&limit=40")
			check(url+c.accept+c.query, first, names[:40], true)
			check(url+c.accept+c.query, read("&continue="+first.Continue), names[40:], true)
		}
		var all list
		ws.With("Accept-Encoding", "identity").Get(url).OK().Into(&all)
		check("uncompressed", all, names, true)
	}

	config := rest.CopyConfig(ws.Workspace.Config())
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	options := metav1.ListOptions{FieldSelector: "metadata.name!=kube-root-ca.crt", Limit: 44}
	typed, err := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("default").List(t.Context(), options)
	kit.Must(t, err)
	if typed.Continue == "" || !slices.EqualFunc(typed.Items, names[:44], func(c corev1.ConfigMap, name string) bool {
		return c.Name == name && c.Data["text"] == text
	}) {
		t.Errorf("protobuf: there are %d items and the token %q", len(typed.Items), typed.Continue)
	}
	options.Limit = 0
	partial, err := metadata.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(
		"default").List(t.Context(), options)
	kit.Must(t, err)
	if !slices.EqualFunc(partial.Items, names, func(m metav1.PartialObjectMetadata, name string) bool { return m.Name == name }) {
		t.Errorf("metadata: there are %d items", len(partial.Items))
	}

	ws.Delete(things+"?dryRun=All").Has(".status", "Success")
	ws.Get(things + "/n44").OK()
	ws.Delete(things).Has(".status", "Success")
	ws.Get(things).Has(kit.Names, "")
}
