package kubeconfig

import (
	"reflect"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// FuzzPatch edits any kubeconfig that kubectl can read. The edit must be refused, or change exactly what it was asked to.
func FuzzPatch(f *testing.F) {
	for _, text := range []string{
		"",
		"# only a comment\n",
		"apiVersion: v1\nkind: Config\nclusters:\n- name: new # mine\n  cluster: {server: https://a.invalid}\ncurrent-context: old\n",
		"clusters: [{name: a, cluster: &c {server: x}}, {name: b, cluster: *c}]\nusers:\n  - name: me\n    user: {token: t}\n",
		`{"apiVersion": "v1", "kind": "Config", "clusters": null, "contexts": [{"name": "a", "context": {"cluster": "a"}}]}`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		want, err := clientcmd.Load(text)
		if err != nil {
			t.Skip("kubectl cannot read it")
		}
		changes := clientcmdapi.NewConfig()
		changes.Clusters["new"], changes.CurrentContext = clientcmdapi.NewCluster(), "new"
		changes.Clusters["new"].Server = "https://new.invalid"
		patched, err := patch(text, changes)
		if err != nil {
			t.Skip("refused:", err)
		}
		want.Clusters["new"], want.CurrentContext = changes.Clusters["new"], "new"
		if got, err := clientcmd.Load(patched); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q becomes %q: %v", text, patched, err)
		}
	})
}
