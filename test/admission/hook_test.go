package admission

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type (
	review  = admissionv1.AdmissionRequest
	verdict = admissionv1.AdmissionResponse
)

// hook is a webhook server on loopback that remembers its calls.
type hook struct {
	server *httptest.Server

	mu      sync.Mutex
	reviews []*review
	headers http.Header
}

func newHook(t *testing.T, decide func(*review) verdict) *hook {
	t.Helper()
	h := &hook{}
	h.server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var envelope admissionv1.AdmissionReview
		if err := json.NewDecoder(req.Body).Decode(&envelope); err != nil {
			t.Errorf("the webhook got no AdmissionReview: %v", err)
			return
		}
		h.mu.Lock()
		h.reviews, h.headers = append(h.reviews, envelope.Request), req.Header
		h.mu.Unlock()
		answer := decide(envelope.Request)
		answer.UID = envelope.Request.UID
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: envelope.TypeMeta, Response: &answer}); err != nil {
			t.Errorf("the webhook cannot answer: %v", err)
		}
	}))
	t.Cleanup(h.server.Close)
	return h
}

func allow(*review) verdict { return verdict{Allowed: true} }
func deny(*review) verdict  { return verdict{Result: &metav1.Status{Message: "not today"}} }

func patchWith(jsonPatch string) func(*review) verdict {
	return func(*review) verdict {
		return verdict{Allowed: true, Patch: []byte(jsonPatch), PatchType: new(admissionv1.PatchTypeJSONPatch)}
	}
}

func (h *hook) calls() []*review {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.reviews)
}

// wantCalls demands the names of all objects that the webhook has seen, in order.
func (h *hook) wantCalls(t *testing.T, names ...string) {
	t.Helper()
	var got []string
	for _, call := range h.calls() {
		got = append(got, call.Name)
	}
	if !slices.Equal(got, names) {
		t.Fatalf("the webhook was called for %q, want %q", got, names)
	}
}

func clientConfig(server *httptest.Server) string {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf(`clientConfig: {url: %q, caBundle: %s}`, server.URL+"/secret-path", base64.StdEncoding.EncodeToString(authority))
}

// configuration has one webhook, <name>.example.io, with further fields given as YAML.
func configuration(name, client, rule string, fields ...string) string {
	return fmt.Sprintf(
		`{metadata: {name: %s}, webhooks: [{name: %[1]s.example.io, sideEffects: None, admissionReviewVersions: [v1], %s, rules: [%s],
    %s}]}`,
		name, client, rule, strings.Join(fields, ", "))
}

func (h *hook) on(name, resource string, fields ...string) string {
	return configuration(name, clientConfig(h.server), rule(resource), fields...)
}

func objectOf(t *testing.T, r *review) *metav1.PartialObjectMetadata {
	t.Helper()
	var obj metav1.PartialObjectMetadata
	if err := json.Unmarshal(r.Object.Raw, &obj); err != nil {
		t.Errorf("the review has no object: %v", err)
	}
	return &obj
}
