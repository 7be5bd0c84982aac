package kinds

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/cert"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// renameField is a conversion webhook: what v1 calls spec.color, v2 calls spec.colour.
func renameField(w http.ResponseWriter, req *http.Request) {
	var review apiextensionsv1.ConversionReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	from, to := "color", "colour"
	if review.Request.DesiredAPIVersion == "example.io/v1" {
		from, to = to, from
	}
	for _, raw := range review.Request.Objects {
		u := &unstructured.Unstructured{}
		if err := u.UnmarshalJSON(raw.Raw); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if spec, _ := u.Object["spec"].(map[string]any); spec[from] != nil {
			u.Object["spec"] = map[string]any{to: spec[from]}
		}
		u.SetAPIVersion(review.Request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: u})
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	if err := json.NewEncoder(w).Encode(review); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func caBundle(server *httptest.Server) string {
	return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{
		Type: cert.CertificateBlockType, Bytes: server.Certificate().Raw,
	}))
}

func TestConversionWebhook(t *testing.T) {
	t.Parallel()
	webhook := httptest.NewTLSServer(http.HandlerFunc(renameField))
	defer webhook.Close()
	c := newSpace(t).Client
	version := func(name, field string, storage bool) string {
		return fmt.Sprintf(`{name: %s, served: true, storage: %t, selectableFields: [{jsonPath: .spec.%[3]s}],
			schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%[3]s: {type: string}}}}}}}`,
			name, storage, field)
	}
	c.Post(kit.CRDs,
		fmt.Sprintf(
			`{metadata: {name: widgets.example.io}, spec: {group: example.io, scope: Namespaced, names: {plural: widgets, kind: Widget},
    versions: [%s, %s],
		conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %q}}}}}`,
			version("v1", "color", true), version("v2", "colour", false), webhook.URL, caBundle(webhook))).OK()
	v1, v2 := widgets.url, strings.Replace(widgets.url, "/v1/", "/v2/", 1)

	watch := c.Watch(v2 + "?watch=1")
	c.Post(v1, `{apiVersion: example.io/v1, kind: Widget, metadata: {name: a}, spec: {color: red}}`).OK()
	watch.Want("ADDED", "a").Has(".spec", `{"colour":"red"}`)
	c.Post(v2, `{apiVersion: example.io/v2, kind: Widget, metadata: {name: b}, spec: {colour: blue}}`).Has(".spec.colour", "blue")
	c.Get(v1).Has(".items[*].spec.color", "red blue")
	c.Get(v2+"?fieldSelector=spec.colour%3Dblue").Has(kit.Names, "b")
	apply := func(query string) *kit.Response {
		return c.Do(http.MethodPatch, v2+"/a?fieldManager=test"+query, string(types.ApplyYAMLPatchType),
			`{apiVersion: example.io/v2, kind: Widget, spec: {colour: green}}`)
	}
	apply("").Want(http.StatusConflict, ".spec.color")
	apply("&force=true").OK()

	// After the storage version has moved, old and new objects are read alike.
	c.Patch(kit.CRDs+"/widgets.example.io",
		fmt.Sprintf(`{spec: {versions: [%s, %s]}}`, version("v1", "color", false), version("v2", "colour", true))).
		Has(".status.storedVersions[*]", "v1 v2")
	owner := configMaps.create(c, "owner")
	c.Post(v1, `{apiVersion: example.io/v1, kind: Widget, metadata: {name: c, `+ownedBy(owner)+`}, spec: {color: black}}`).OK()
	c.Get(v2).Has(".items[*].spec.colour", "green blue black")
	dependent := configMaps.create(c, "dependent", ownedBy(node{family: widgets, name: "a", uid: c.Get(v2 + "/a").Field(".metadata.uid")}))

	// Neither garbage collection nor the deletion of the CRD needs the webhook.
	c.Await(kit.CRDs+"/widgets.example.io", ".status.storedVersions[*]", "v2")
	webhook.Close()
	c.Get(v1+"/a").Want(http.StatusInternalServerError, "conversion webhook")
	owner.remove("Foreground")
	awaitGone(owner)
	c.Delete(kit.CRDs + "/widgets.example.io").OK()
	c.AwaitCode(kit.CRDs+"/widgets.example.io", http.StatusNotFound)
	awaitGone(dependent)
	c.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	c.Get(v1).Has(kit.Names, "")
}

const scalable = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.io},
  spec: {group: example.io, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true,
    subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},
    schema: {openAPIV3Schema: {type: object, properties: {
      spec: {type: object, properties: {replicas: {type: integer, description: How many there should be.}}},
      status: {type: object, properties: {replicas: {type: integer}}}}}}}]}}`

func TestApplyOnScale(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	c.Create(scalable).OK()
	apply := func(url, body string) *kit.Response {
		return c.Do(http.MethodPatch, widgets.url+url, string(types.ApplyYAMLPatchType), body)
	}
	const (
		widget = `{apiVersion: example.io/v1, kind: Widget, metadata: {name: a}, spec: {replicas: 1}}`
		scale  = `{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: a}, spec: {replicas: 5}}`
	)
	apply("/a?fieldManager=author", widget).OK()
	apply("/a/scale?fieldManager=scaler", scale).Want(http.StatusConflict, "author")
	apply("/a/scale?fieldManager=scaler&force=true", scale).Has(".spec.replicas", "5")
	c.Get(widgets.url+"/a").Has(".spec.replicas", "5")
	apply("/a?fieldManager=author", widget).Want(http.StatusConflict, `"scaler" with subresource "scale"`)
}

func definition(group, plural, kind, scope string) string {
	name := plural + "." + group
	if group == "" {
		name += "core"
	}
	return fmt.Sprintf(`{metadata: {name: %s}, spec: {group: %q, scope: %s, names: {plural: %s, kind: %s},
		versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
			schema: {openAPIV3Schema: {type: object, description: Added here.,
    properties: {status: {type: object, properties: {ready: {type: boolean}}}}}}}]}}`, name, group, scope, plural, kind)
}

func TestKindsThatKubernetesHasCanBeAdded(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.CRDs, definition("", "services", "Service", "Namespaced")).OK()
	ws.Post(kit.CRDs, definition("apps", "deployments", "Deployment", "Namespaced")).OK()
	ws.Post(kit.CRDs, definition("", "secrets", "Other", "Namespaced")).Want(http.StatusForbidden, "built in")
	ws.Post(kit.CRDs, definition("", "others", "Secret", "Namespaced")).Has(kit.Condition("Established", "status"), "False")

	deployment := family{"apps/v1", "Deployment", "/apis/apps/v1/namespaces/default/deployments"}.create(ws.Client, "web")
	service := family{"v1", "Service", "/api/v1/namespaces/default/services"}.create(ws.Client, "web", ownedBy(deployment))
	ws.Patch(service.path(), `{metadata: {labels: {a: b}}}`).Has(".apiVersion", "v1")
	ws.Patch(service.path()+"/status", `{status: {ready: true}}`).Has(".status.ready", "true")
	ws.Patch(service.path()+"/status", `{status: {ready: soon}}`).Want(http.StatusUnprocessableEntity, "status.ready")
	ws.Patch(service.path(), `{apiVersion: v2}`).Want(http.StatusUnprocessableEntity, "apiVersion")
	ws.Get(service.url).Has(".kind", "ServiceList").Has(kit.Names, "web")
	newSpace(t).Get(service.url).Want(http.StatusNotFound)

	kubectl := ws.command(t, "kubectl")
	kit.Contains(t, kubectl.Run("", "explain", "services"), "Added here.")
	kit.Contains(t,
		kubectl.Run(
			`{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "other"}}]}`,
			"apply", "--server-side", "-f", "-"), "service/other")
	kubectl.Run("", "delete", "deployment", "web", "--cascade=foreground")
	ws.Get(service.path()).Want(http.StatusNotFound)
}

func TestThePluralClustersIsNoPrefix(t *testing.T) {
	t.Parallel()
	for scope, url := range map[string]string{
		"Cluster": "/apis/example.io/v1/clusters", "Namespaced": "/apis/example.io/v1/namespaces/default/clusters",
	} {
		c := newSpace(t).Client
		c.Post(kit.CRDs, definition("example.io", "clusters", "Cluster", scope)).OK()
		root := family{"example.io/v1", "Cluster", url}.create(c, "root")
		c.Get(root.path()).Has(".kind", "Cluster")
		c.Get("/apis/example.io/v1/clusters").Has(kit.Names, "root")
	}
}

func TestReservedGroupsAndAnnotations(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	for _, group := range []string{"apis.kcp.io", "mine.apis.kcp.io"} {
		c.Post(kit.CRDs, definition(group, "things", "Thing", "Cluster")).Want(http.StatusForbidden, group+" is a reserved group")
	}
	c.Create(kit.CRD("Widget", "Cluster", "")).OK()
	for _, key := range []string{"apis.kcp.io/bound-crd", "mine.apis.kcp.io/note"} {
		c.Patch(kit.CRDs+"/widgets.example.io", `{metadata: {annotations: {`+key+`: x}}}`).Want(http.StatusForbidden,
			key+" is a reserved annotation")
	}
	c.Patch(kit.CRDs+"/widgets.example.io", `{metadata: {labels: {apis.kcp.io/own: x}}}`).OK()
}

func TestANameConflictEndsWithItsCause(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	c.Post(kit.CRDs, definition("example.io", "firsts", "Same", "Cluster")).Has(kit.Condition("Established", "status"), "True")
	c.Post(kit.CRDs, definition("example.io", "seconds", "Same", "Cluster")).Has(kit.Condition("NamesAccepted", "reason"),
		"ListKindConflict")
	c.Get("/apis/example.io/v1/seconds").Want(http.StatusNotFound)
	c.Delete(kit.CRDs + "/firsts.example.io").OK()
	c.Await(kit.CRDs+"/seconds.example.io", kit.Condition("Established", "status"), "True")
	c.Get("/apis/example.io/v1/seconds").Has(".kind", "SameList")
}

func TestOneNameHasItsOwnSchemaInEachWorkspace(t *testing.T) {
	t.Parallel()
	numbers, words := newSpace(t), newSpace(t)
	numbers.Create(kit.CRD("Widget", "Namespaced", "size: {type: integer}")).OK()
	words.Create(kit.CRD("Widget", "Namespaced", "size: {type: string}")).OK()
	const large = `{apiVersion: example.io/v1, kind: Widget, metadata: {name: a}, spec: {size: large}}`
	words.Create(large).OK()
	numbers.Create(large).Want(http.StatusUnprocessableEntity, "spec.size")
}

func TestProtobufClientOfDefinitions(t *testing.T) {
	t.Parallel()
	config := newSpace(t).Workspace.Config()
	config.ContentType = runtime.ContentTypeProtobuf
	definitions := clientset.NewForConfigOrDie(config).ApiextensionsV1().CustomResourceDefinitions()
	watcher, err := definitions.Watch(t.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(kit.Patience.Seconds()))})
	kit.Must(t, err)
	defer watcher.Stop()

	crd := &apiextensionsv1.CustomResourceDefinition{}
	kit.Must(t, json.Unmarshal(kit.JSON(t, scalable), crd))
	crd, err = definitions.Create(t.Context(), crd, metav1.CreateOptions{})
	kit.Must(t, err)
	crd.Spec.Versions[0].AdditionalPrinterColumns = []apiextensionsv1.CustomResourceColumnDefinition{
		{Name: "Wanted", Type: "integer", JSONPath: ".spec.replicas"},
	}
	_, err = definitions.Update(t.Context(), crd, metav1.UpdateOptions{})
	kit.Must(t, err)
	kit.Must(t, definitions.Delete(t.Context(), crd.Name, metav1.DeleteOptions{}))

	var last watch.Event
	for last = range watcher.ResultChan() {
		if last.Type == watch.Deleted {
			break
		}
	}
	gone, _ := last.Object.(*apiextensionsv1.CustomResourceDefinition)
	if last.Type != watch.Deleted || len(gone.Spec.Versions[0].AdditionalPrinterColumns) != 1 {
		t.Errorf("the watch ended with %+v", last)
	}
}
