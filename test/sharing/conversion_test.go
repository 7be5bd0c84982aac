package sharing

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	conversions = "/apis/apis.kcp.io/v1alpha1/apiconversions"
	lampsV1     = "/apis/example.io/v1/lamps"
	lampsV2     = "/apis/example.io/v2/lamps"
	lampSchema  = "a.lamps.example.io"
)

// lamps returns a schema whose v2 renames a field, retypes one and adds one.
func lamps(conversion string) string {
	return fmt.Sprintf(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: %s}, spec: {
  group: example.io, scope: Cluster, names: {plural: lamps, singular: lamp, kind: Lamp, listKind: LampList}, conversion: %s, versions: [
  {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {type: object, properties: {
    spec: {type: object, properties: {room: {type: string}, colour: {type: string}, watts: {type: string}}},
    status: {type: object, properties: {lit: {type: boolean}}}}}},
  {name: v2, served: true, storage: false, subresources: {status: {}}, schema: {type: object, properties: {
    spec: {type: object, properties: {room: {type: string}, shade: {type: object, properties: {colour: {type: string}}},
        watts: {type: integer}, dimmable: {type: boolean}}},
    status: {type: object, properties: {lit: {type: boolean}}}}}}]}}`, lampSchema, conversion)
}

const lampConversion = `{apiVersion: apis.kcp.io/v1alpha1, kind: APIConversion, metadata: {name: a.lamps.example.io}, spec: {conversions: [
  {from: v1, to: v2, rules: [{field: .spec.colour, destination: .spec.shade.colour}, {field: .spec.watts, destination: .spec.watts,
      transformation: "int(self)"}]},
  {from: v2, to: v1, preserve: [.spec.dimmable],
   rules: [{field: .spec.shade.colour, destination: .spec.colour}, {field: .spec.watts, destination: .spec.watts,
       transformation: "string(self)"}]}]}}`

func lamp(version, name, spec string) string {
	return fmt.Sprintf("{apiVersion: example.io/%s, kind: Lamp, metadata: {name: %s}, spec: {%s}}", version, name, spec)
}

func newLampService(t *testing.T) (service, space) {
	t.Helper()
	s := newService(t)
	s.Post(kit.Schemas, lamps("{strategy: None}")).OK()
	s.Post(conversions, lampConversion).OK()
	s.offer(lampSchema)
	return s, s.consumer()
}

const (
	specV1 = `{"colour":"red","room":"hall","watts":"40"}`
	specV2 = `{"dimmable":true,"room":"hall","shade":{"colour":"red"},"watts":40}`
)

func TestAnAPIConversionConvertsEveryRequest(t *testing.T) {
	t.Parallel()
	s, tenant := newLampService(t)
	older, newer := follow(tenant.Client, lampsV1).watch, follow(s.view("*"), lampsV2).watch
	tenant.Post(lampsV2, lamp("v2", "a", "room: hall, shade: {colour: red}, watts: 40, dimmable: true")).Has(".spec",
		specV2).Has(".metadata.annotations", `{"kcp.io/cluster":"`+tenant.ID+`"}`)
	older.Want("ADDED", "a").Has(".apiVersion", "example.io/v1").Has(".spec", specV1)
	newer.Want("ADDED", "a").Has(".apiVersion", "example.io/v2").Has(".spec", specV2)
	tenant.Get(lampsV1).Has(".items[*].spec", specV1)
	s.view("*").Get(lampsV2).Has(".items[*].spec", specV2)

	tenant.Put(lampsV1+"/a", strings.Replace(string(tenant.Get(lampsV1+"/a").Body), `"40"`, `"60"`, 1)).OK()
	tenant.Patch(lampsV1+"/a", "{spec: {colour: blue}}").OK()
	s.view(tenant.ID).Patch(lampsV2+"/a/status", "{status: {lit: true}}").OK()
	tenant.Get(lampsV2+"/a").Has(".spec", `{"dimmable":true,"room":"hall","shade":{"colour":"blue"},"watts":60}`).Has(".status.lit", "true")
	tenant.Patch(lampsV2+"/a", "{spec: {dimmable: null}}").OK()
	tenant.Get(lampsV2+"/a").Has(".spec.dimmable", "")
	tenant.Delete(lampsV2).Has(".items[*].spec.watts", "60")
}

func TestFieldsKeepTheirManagersAcrossVersions(t *testing.T) {
	t.Parallel()
	_, tenant := newLampService(t)
	applyAs := func(manager, version, spec string) *kit.Response {
		return tenant.Do(http.MethodPatch, "/apis/example.io/"+version+"/lamps/a?fieldManager="+manager,
			"application/apply-patch+yaml", lamp(version, "a", spec))
	}
	applyAs("new", "v2", "shade: {colour: red}, dimmable: true").OK()
	applyAs("old", "v1", "room: hall, watts: '40'").Has(".spec", specV1)
	tenant.Get(lampsV2+"/a").Has(".spec", specV2)
	applyAs("old", "v1", "room: hall, watts: '40', colour: blue").Want(http.StatusConflict, ".spec.shade.colour")
	applyAs("new", "v2", "shade: {colour: red}").Has(".spec.dimmable", "").Has(".spec.watts", "40")
}

func TestAnObjectThatSomeVersionCannotShowIsRefused(t *testing.T) {
	t.Parallel()
	_, tenant := newLampService(t)
	tenant.Post(lampsV1, lamp("v1", "a", "watts: many")).Want(http.StatusUnprocessableEntity, ".spec.watts")
	tenant.Post(lampsV1, lamp("v1", "a", "watts: '40'")).OK()
	tenant.Patch(lampsV1+"/a", "{spec: {watts: many}}").Want(http.StatusUnprocessableEntity, ".spec.watts")
	apply(tenant.Client, lampsV1+"/b", lamp("v1", "b", "watts: many")).Want(http.StatusUnprocessableEntity, ".spec.watts")
	tenant.Get(lampsV2).Has(".items[*].spec.watts", "40")
}

func TestConversionsFollowEditsAndOutlastDeletion(t *testing.T) {
	t.Parallel()
	s, tenant := newLampService(t)
	stored := tenant.Post(lampsV1, lamp("v1", "a", "watts: '40'")).OK().Field(revision)
	s.Patch(conversions+"/"+lampSchema, strings.Replace(lampConversion, "int(self)", "int(self) + 1", 1)).OK()
	tenant.Get(lampsV2+"/a").Has(".spec.watts", "41")
	s.Delete(conversions + "/" + lampSchema).OK()
	s.ask(onSecrets) // publishes the export again
	tenant.Get(lampsV2+"/a").Has(".spec.watts", "41").Has(revision, stored)
}

func TestABadConversionIsRefusedWithItsField(t *testing.T) {
	t.Parallel()
	s := newService(t)
	misfit := strings.Replace(lampConversion, "field: .spec.colour", "field: .spec.color", 1)
	kit.Contains(t, s.Post(conversions, misfit).OK().Header.Get("Warning"), "no APIResourceSchema")
	s.Post(kit.Schemas, lamps("{strategy: None}")).OK()
	s.offer(lampSchema)
	tenant := newSpace(t)
	kit.Contains(t, tenant.Post(kit.Bindings, s.binding()).Has(phase, "Binding").Field(kit.Condition("APIExportValid", "message")),
		".spec.color")
	s.Patch(conversions+"/"+lampSchema, lampConversion).OK()
	tenant.Await(binding, phase, "Bound")

	s.Patch(conversions+"/"+lampSchema, misfit).Want(http.StatusUnprocessableEntity, "spec.conversions[0].rules[0].field", "no such field")
	s.Patch(conversions+"/"+lampSchema, strings.Replace(lampConversion, "int(self)", "int(", 1)).Want(http.StatusUnprocessableEntity,
		"spec.conversions[0].rules[1].transformation")
}

// moveColour is a conversion webhook for lamps that have only a colour.
func moveColour(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var review apiextensionsv1.ConversionReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			t.Errorf("the webhook got no ConversionReview: %v", err)
			return
		}
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			var u unstructured.Unstructured
			if err := u.UnmarshalJSON(raw.Raw); err != nil {
				t.Error(err)
			}
			u.SetAPIVersion(review.Request.DesiredAPIVersion)
			if spec, _ := u.Object["spec"].(map[string]any); spec["shade"] != nil {
				u.Object["spec"] = spec["shade"]
			} else if spec != nil {
				u.Object["spec"] = map[string]any{"shade": spec}
			}
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: &u})
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(review); err != nil {
			t.Errorf("the webhook cannot answer: %v", err)
		}
	}
}

func TestAWebhookConvertsAndKeepsItsAddressToItself(t *testing.T) {
	t.Parallel()
	s, hook := newService(t), httptest.NewTLSServer(moveColour(t))
	t.Cleanup(hook.Close)
	bundle := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw}))
	s.Post(kit.Schemas,
		lamps(fmt.Sprintf("{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %q, caBundle: %s}}}",
			hook.URL+"/private", bundle))).OK()
	kit.Contains(t, s.Post(conversions, lampConversion).OK().Header.Get("Warning"), "no effect")
	s.offer(lampSchema)
	tenant := s.consumer()
	watch := follow(s.view("*"), lampsV2).watch
	tenant.Post(lampsV1, lamp("v1", "a", "colour: red")).OK()
	watch.Want("ADDED", "a").Has(".spec.shade.colour", "red").Has(clusterOf, tenant.ID)
	tenant.Post(lampsV2, lamp("v2", "b", "shade: {colour: blue}")).OK()
	tenant.Get(lampsV1).Has(".items[*].spec.colour", "red blue")
	watch.Want("ADDED", "b")

	hook.Close()
	if failed := tenant.Get(lampsV2).Want(http.StatusInternalServerError,
		"conversion webhook"); strings.Contains(string(failed.Body), "/private") {
		t.Errorf("the consumer learns the webhook's address from %s", failed)
	}
	tenant.Get(lampsV1).Has(kit.Names, "a b")
}

func TestAnApplyInOneVersionLeavesWhatOnlyTheOtherHas(t *testing.T) {
	t.Parallel()
	_, tenant := newLampService(t)
	tenant.Post(lampsV2, lamp("v2", "a", "dimmable: true")).OK()
	for _, spec := range []string{"room: hall, colour: red", "room: attic"} {
		apply(tenant.Client, lampsV1+"/a", lamp("v1", "a", spec)).OK()
	}
	tenant.Get(lampsV2+"/a").Has(".spec", `{"dimmable":true,"room":"attic"}`)
}
