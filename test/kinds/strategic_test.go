package kinds

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	strategic  = "application/strategic-merge-patch+json"
	web        = "/apis/apps/v1/namespaces/default/deployments/web"
	containers = ".spec.template.spec.containers[*]['name','image']"

	deployments = `{metadata: {name: deployments.apps}, spec: {group: apps, scope: Namespaced,
    names: {plural: deployments, kind: Deployment},
  versions: [{name: v1, served: true, storage: true,
    subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},
    schema: {openAPIV3Schema: {type: object, properties: {status: {type: object, x-kubernetes-preserve-unknown-fields: true},
      spec: {type: object, properties: {replicas: {type: integer, default: 1, maximum: 9},
        template: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}]}}`
)

func deployment(containers string) string {
	return "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec: {template: {spec: {containers: [" + containers + "]}}}\n"
}

// addSidecar adds a container as another client would.
func addSidecar(ws space) {
	ws.T.Helper()
	ws.Do(http.MethodPatch, web, strategic, "{spec: {template: {spec: {containers: [{name: sidecar, image: s}]}}}}").OK()
}

func TestKubectlMergesIntoAKindOfKubernetes(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	kubectl := ws.command(t, "kubectl")
	ws.Post(kit.CRDs, deployments).OK()
	kubectl.Run(deployment("{name: app, image: a}, {name: old, image: o}"), "apply", "-f", "-")
	addSidecar(ws)
	if output := kubectl.Run(deployment("{name: app, image: b}"), "apply", "-f", "-"); output != "deployment.apps/web configured\n" {
		t.Errorf("kubectl apply printed %q", output)
	}
	ws.Get(web).Has(containers, "sidecar app s b")
	kubectl.Run("", "set", "image", "deployment/web", "app=c")
	kubectl.Run("", "patch", "deployment/web", "--subresource=scale", "-p", `{"spec":{"replicas":3}}`)
	ws.Get(web).Has(containers, "sidecar app s c").Has(".spec.replicas", "3").Has(".metadata.generation", "5").
		Has(`.metadata.managedFields[?(@.manager=="kubectl-set")].operation`, "Update")
}

func TestHelmMergesIntoAKindOfKubernetes(t *testing.T) {
	t.Parallel()
	ws, chart := newSpace(t), t.TempDir()
	ws.Post(kit.CRDs, deployments).OK()
	kit.Must(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	for name, text := range map[string]string{
		"Chart.yaml":         "{apiVersion: v2, name: web, version: 1.0.0}",
		"templates/web.yaml": deployment("{name: app, image: {{ .Values.image }} }"),
	} {
		kit.Must(t, os.WriteFile(filepath.Join(chart, name), []byte(text), 0o600))
	}
	helm := ws.command(t, "helm")
	helm.Run("", "install", "web", chart, "--set", "image=a", "--server-side=false")
	addSidecar(ws)
	helm.Run("", "upgrade", "web", chart, "--set", "image=b", "--server-side=false")
	ws.Get(web).Has(containers, "sidecar app s b")
}

func TestAStrategicMergeIsHeldToTheSchema(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, deployments).OK()
	version := ws.Create(deployment("{name: app, image: a}")).OK().Field(".metadata.resourceVersion")
	patch := func(suffix, body string) *kit.Response { return ws.Do(http.MethodPatch, web+suffix, strategic, body) }
	const inContainers = "{spec: {template: {spec: {containers: [%s]}}}}"

	patch("", "{spec: {replicas: 10}}").Want(http.StatusUnprocessableEntity, "less than or equal to 9")
	patch("", "{kind: StatefulSet}").Want(http.StatusUnprocessableEntity, "may not change")
	patch("", fmt.Sprintf(inContainers, "{image: nameless}")).Want(http.StatusBadRequest, "merge key")
	patch("", "{spec: {template: {spec: {hostname: [a]}}}}").Want(http.StatusUnprocessableEntity, "fits Kubernetes' own Deployment")
	patch("?fieldValidation=Strict", "{spec: {paused: true}}").Want(http.StatusUnprocessableEntity, `unknown field "spec.paused"`)
	patch("?dryRun=All", "{spec: {replicas: 2}}").Has(".spec.replicas", "2")
	pruned := patch("", "{spec: {paused: true, replicas: null}}").Has(".spec.paused", "").Has(".spec.replicas",
		"1").Has(".metadata.resourceVersion", version)
	kit.Contains(t, pruned.Header.Get("Warning"), "spec.paused")

	patch("/status", "{status: {conditions: [{type: A, status: 'True'}]}}").OK()
	patch("/status", "{status: {conditions: [{type: B, status: 'True'}]}}").Has(".status.conditions[*].type", "B A")
	patch("", fmt.Sprintf(inContainers, "{name: next, image: b}, {name: app, $patch: delete}")).Has(containers, "next b")
	patch("-missing", "{}").Want(http.StatusNotFound)

	// The core group has them too, and a kind that Kubernetes lacks does not.
	ws.Post(kit.CRDs, definition("", "services", "Service", "Namespaced")).OK()
	ws.Post(kit.CRDs, definition("apps", "things", "Thing", "Namespaced")).OK()
	ws.Create("{apiVersion: v1, kind: Service, metadata: {name: a, finalizers: [example.io/a]}}").OK()
	ws.Do(http.MethodPatch, "/api/v1/namespaces/default/services/a", strategic, "{metadata: {finalizers: [example.io/b]}}").
		Has(".metadata.finalizers[*]", "example.io/b example.io/a")
	ws.Do(http.MethodPatch, "/apis/apps/v1/namespaces/default/things/a", strategic, "{}").Want(http.StatusUnsupportedMediaType)
}

func TestKubernetesOwnKindsCanBeSentAsProtobuf(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, deployments).OK()
	config := rest.CopyConfig(ws.Client.Config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	client := kubernetes.NewForConfigOrDie(config).AppsV1().Deployments("default")
	var sent appsv1.Deployment
	kit.Must(t, json.Unmarshal(kit.JSON(t, deployment("{name: app, image: a}")), &sent))
	created, err := client.Create(t.Context(), &sent, metav1.CreateOptions{})
	kit.Must(t, err)
	created.Spec.Replicas = new(int32(3))
	_, err = client.Update(t.Context(), created, metav1.UpdateOptions{})
	kit.Must(t, err)
	ws.Get(web).Has(".spec.replicas", "3").Has(containers, "app a")

	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "")).OK()
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "example.io/v1", Kind: "Thing"}}).Marshal()
	kit.Must(t, err)
	for body, cause := range map[string]string{"junk": "protobuf", "k8s\x00" + string(envelope): "send JSON"} {
		answer, err := ws.Try(http.MethodPost, "/apis/example.io/v1/things", runtime.ContentTypeProtobuf, []byte(body))
		kit.Must(t, err)
		answer.Want(http.StatusBadRequest, cause)
	}
}
