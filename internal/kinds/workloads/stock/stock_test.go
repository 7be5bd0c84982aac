package stock

import (
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestReferences(t *testing.T) {
	const pod = `{template: {spec: {imagePullSecrets: [{name: s1}],
  initContainers: [{envFrom: [{secretRef: {name: s2}}, {configMapRef: {name: c1}}]}],
  containers: [{env: [{value: x}, {valueFrom: {secretKeyRef: {name: s3}}}, {valueFrom: {configMapKeyRef: {name: c2}}}]}],
  volumes: [{secret: {secretName: s4}}, {configMap: {name: c3}}, {csi: {nodePublishSecretRef: {name: s5}}}, {emptyDir: {}},
    {projected: {sources: [{secret: {name: s6}}, {configMap: {name: c4}}, {configMap: {name: kube-root-ca.crt}}]}}]}}}`
	const all = "configmaps/c1 configmaps/c2 configmaps/c3 configmaps/c4 secrets/s1 secrets/s2 secrets/s3 secrets/s4 secrets/s5 secrets/s6"
	for spec, want := range map[string]string{
		pod:                                  all,
		"{jobTemplate: {spec: " + pod + "}}": all,
		"{tls: [{secretName: a}, {}]}":       "secrets/a",
		"{tls: 3}":                           "",
	} {
		data, err := yaml.YAMLToJSON([]byte("spec: " + spec))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for reference := range Parse(data).References() {
			got = append(got, reference.Resource.Resource+"/"+reference.Name)
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s, in %s", got, want, spec)
		}
	}
}
