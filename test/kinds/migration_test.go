package kinds

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	widgetCRD      = kit.CRDs + "/widgets.example.io"
	storedVersions = ".status.storedVersions[*]"
	widgetsV2      = "/apis/example.io/v2/namespaces/default/widgets"
)

func widgetVersion(name, field string, storage bool) string {
	return fmt.Sprintf(`{name: %s, served: true, storage: %t,
		schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s: {type: string}}}}}}}`,
		name, storage, field)
}

func setVersions(c *kit.Client, versions ...string) *kit.Response {
	c.T.Helper()
	return c.Patch(widgetCRD, "{spec: {versions: ["+strings.Join(versions, ", ")+"]}}")
}

func widget(name, spec string) string {
	return fmt.Sprintf("{apiVersion: example.io/v1, kind: Widget, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func TestACRDsObjectsAreMigratedOnceItsWebhookAnswers(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if up.Load() {
			renameField(w, req)
		} else {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer webhook.Close()
	c := newSpace(t).Client
	c.Create(kit.CRD("Widget", "Namespaced", "color: {type: string}")).OK()
	applyTo(c, widgets.url+"/a", widget("a", "color: red")).OK()
	c.Patch(widgetCRD,
		fmt.Sprintf(
			`{spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %q}}}}}`,
			webhook.URL, caBundle(webhook))).OK()
	v2 := widgetVersion("v2", "colour", true)
	setVersions(c, widgetVersion("v1", "color", false), v2).Has(storedVersions, "v1 v2")

	failed := c.Await(widgetCRD, kit.Condition("StorageMigrated", "reason"), "ObjectsFailed").Has(storedVersions, "v1 v2")
	kit.Contains(t, failed.Field(kit.Condition("StorageMigrated", "message")), "default/a", "from v1 to v2")
	setVersions(c, v2).Want(http.StatusUnprocessableEntity, "storedVersions")
	c.Patch(widgetCRD+"/status", "{status: {storedVersions: [v2]}}").Want(http.StatusUnprocessableEntity, "default/a is still stored as v1")

	up.Store(true)
	c.Await(widgetCRD, storedVersions, "v2").Has(kit.Condition("StorageMigrated", "status"), "")
	setVersions(c, v2).OK()
	up.Store(false)
	c.Get(widgetsV2+"/a").Has(".spec.colour", "red").Has(".metadata.generation", "1")
	applyTo(c, widgetsV2+"/a", "{apiVersion: example.io/v2, kind: Widget, spec: {colour: blue}}").Has(".spec.colour", "blue")
}

func TestAMigrationDropsNoFieldUnasked(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	c.Create(kit.CRD("Widget", "Namespaced", "color: {type: string}")).OK()
	before := c.Create(widget("a", "color: red")).OK().Field(".metadata.resourceVersion")
	c.Create(widget("b", "")).OK()
	setVersions(c, widgetVersion("v1", "color", false), widgetVersion("v2", "colour", true)).OK()
	failed := c.Await(widgetCRD, kit.Condition("StorageMigrated", "reason"), "ObjectsFailed").Has(storedVersions, "v1 v2")
	kit.Contains(t, failed.Field(kit.Condition("StorageMigrated", "message")), "version: 1;", "would drop spec.color")
	c.Get(widgets.url+"/a").Has(".spec.color", "red").Has(".metadata.resourceVersion", before)

	c.Patch(widgetCRD, "{metadata: {annotations: {coppice.dev/allow-data-loss: v2}}}").OK()
	c.Await(widgetCRD, storedVersions, "v2")
	c.Get(widgets.url+"/a").Has(".spec.color", "")
}

func TestAWriteInFlightCannotStoreARetiredVersion(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			t.Error(err)
			return
		}
		select {
		case arrived <- struct{}{}:
		default:
		}
		<-release
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if err := json.NewEncoder(w).Encode(review); err != nil {
			t.Error(err)
		}
	}))
	defer webhook.Close()
	letGo := sync.OnceFunc(func() { close(release) })
	defer letGo()
	c := newSpace(t).Client
	c.Create(kit.CRD("Widget", "Namespaced", "color: {type: string}")).OK()
	c.Create(widget("old", "color: red")).OK()
	c.Create(
		fmt.Sprintf(
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: slow},
    webhooks: [{name: slow.example.io,
		sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30, clientConfig: {url: %q, caBundle: %q},
		rules: [{apiGroups: [example.io], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}]}]}`,
			webhook.URL, caBundle(webhook))).OK()

	var writers sync.WaitGroup
	for _, r := range [][4]string{
		{http.MethodPost, widgets.url, "application/json", widget("new", "color: blue")},
		{http.MethodPatch, widgets.url + "/old", "application/merge-patch+json", "{spec: {color: blue}}"},
	} {
		writers.Go(func() {
			answer, err := c.Try(r[0], r[1], r[2], kit.JSON(t, r[3]))
			if err != nil || answer.Code != http.StatusServiceUnavailable || answer.Header.Get("Retry-After") == "" {
				t.Errorf("want to be told to try again, got %v, %v", answer, err)
			}
		})
		<-arrived
	}
	setVersions(c, widgetVersion("v1", "color", false), widgetVersion("v2", "color", true)).OK()
	c.Await(widgetCRD, storedVersions, "v2")
	setVersions(c, widgetVersion("v2", "color", true)).OK()
	letGo()
	writers.Wait()
	c.Get(widgetsV2).Has(kit.Names, "old").Has(".items[*].spec.color", "red")
}
