package kinds

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// script is one file of testdata/cases. It runs in a namespace named after the file.
//
// Paths and bodies may use $ns, $url, $name (the sample's), $uid and $rv (of the
// last object returned), $continue (of the last list), $x<n> (n letters), and newConstants.
type script struct {
	// URL is the collection that the file is about, and Sample a valid member of it.
	URL    string
	Sample json.RawMessage
	// Setup runs first, then testdata/common.yaml unless SkipCommon is set, then Steps.
	Setup, Steps []step
	SkipCommon   bool
	// Beta sends Kubernetes betaVersion for stableVersion, and reads its answers the other way.
	Beta bool
}

// step is one request.
type step struct {
	// Do is "<method> <path>".
	Do, Note string
	// The body is Body, or the sample after the merge patch With, or the text Raw.
	Body, With json.RawMessage
	Raw        string
	// As and Accept are keys of contentTypes and acceptedTypes.
	As, Accept string
	// User is impersonated.
	User string
	// Code is what Kubernetes is expected to answer.
	Code int
	// Await repeats the request until the answers agree, for what either server does in the background.
	Await bool
}

func (s *script) steps(common []step) []step {
	if s.SkipCommon {
		common = nil
	}
	namespace := step{Do: "POST /api/v1/namespaces", Body: []byte(`{"metadata": {"name": "$ns"}}`), Code: http.StatusCreated}
	return slices.Concat([]step{namespace}, s.Setup, common, s.Steps)
}

var (
	contentTypes = map[string]string{
		"": runtime.ContentTypeJSON, "yaml": runtime.ContentTypeYAML, "protobuf": runtime.ContentTypeProtobuf, "text": "text/plain",
		"merge": string(types.MergePatchType), "json-patch": string(types.JSONPatchType),
		"strategic": string(types.StrategicMergePatchType), "apply": string(types.ApplyYAMLPatchType),
	}
	acceptedTypes = map[string]string{
		"": runtime.ContentTypeJSON, "yaml": runtime.ContentTypeYAML, "protobuf": runtime.ContentTypeProtobuf, "text": "text/plain",
		"table":         "application/json;as=Table;v=v1;g=meta.k8s.io",
		"metadata":      "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io",
		"metadata-list": "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io",
	}
	scheme = func() *runtime.Scheme {
		scheme := runtime.NewScheme()
		utilruntime.Must(clientscheme.AddToScheme(scheme))
		utilruntime.Must(apiextensionsv1.AddToScheme(scheme))
		utilruntime.Must(metav1.AddMetaToScheme(scheme))
		return scheme
	}()
	deserializer = serializer.NewCodecFactory(scheme).UniversalDeserializer()
)

// newConstants returns $csr, $mastersCSR, $certificate and $key, each as PEM in base64.
func newConstants(t *testing.T) map[string]string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	kit.Must(t, err)
	encode := base64.StdEncoding.EncodeToString
	request := func(group string) string {
		der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
			Subject: pkix.Name{CommonName: "ada", Organization: []string{group}},
		}, key)
		kit.Must(t, err)
		return encode(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateRequestBlockType, Bytes: der}))
	}
	certificate, itsKey, err := cert.GenerateSelfSignedCertKey("example.test", nil, nil)
	kit.Must(t, err)
	return map[string]string{
		"$csr": request("staff"), "$mastersCSR": request("system:masters"), "$certificate": encode(certificate), "$key": encode(itsKey),
	}
}

// side runs a script against one server.
type side struct {
	t         *testing.T
	client    *kit.Client
	sample    []byte
	variables map[string]string
	code      int
	beta      bool
}

func newSide(t *testing.T, config *rest.Config, namespace string, script *script, constants map[string]string) *side {
	t.Helper()
	s := &side{
		t: t, client: kit.NewClient(t, config).With("User-Agent", "differential"), sample: script.Sample, variables: maps.Clone(constants),
	}
	var sample metav1.PartialObjectMetadata
	kit.Must(t, json.Unmarshal(script.Sample, &sample))
	s.variables["$ns"], s.variables["$name"] = namespace, sample.Name
	s.variables["$url"] = s.expand(script.URL)
	return s
}

var variable = regexp.MustCompile(`\$\w+`)

func (s *side) expand(text string) string {
	text = variable.ReplaceAllStringFunc(text, func(name string) string {
		if length, err := strconv.Atoi(strings.TrimPrefix(name, "$x")); err == nil {
			return strings.Repeat("x", length)
		}
		return cmp.Or(s.variables[name], name) // such as the $patch of a strategic merge
	})
	if s.beta {
		return strings.ReplaceAll(text, stableVersion, betaVersion)
	}
	return text
}

func (s *side) request(step step) *http.Request {
	method, path, _ := strings.Cut(step.Do, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.expand(path), nil)
	kit.Must(s.t, err)
	return req
}

func (s *side) body(step step) []byte {
	body := cmp.Or(step.Raw, string(step.Body))
	if step.With != nil {
		merged, err := jsonpatch.MergePatch(s.sample, step.With)
		kit.Must(s.t, err)
		body = string(merged)
	}
	if body == "" {
		return nil
	}
	encoded := []byte(s.expand(body))
	if step.As != "protobuf" {
		return encoded
	}
	typed, _, err := deserializer.Decode(encoded, nil, nil)
	if runtime.IsNotRegisteredError(err) {
		return encoded // a custom resource, which must be refused in this type
	}
	kit.Must(s.t, err)
	encoded, err = runtime.Encode(protobuf.NewSerializer(scheme, scheme), typed)
	kit.Must(s.t, err)
	return encoded
}

func (s *side) send(step step) answer {
	s.t.Helper()
	client, req := s.client.With("Accept", acceptedTypes[step.Accept]), s.request(step)
	if step.User != "" {
		client = client.With("Impersonate-User", step.User)
	}
	response, err := client.Try(req.Method, req.URL.RequestURI(), contentTypes[step.As], s.body(step))
	kit.Must(s.t, err)
	s.code = response.Code

	content := decodeAnswer(s.t, response)
	if meta, ok := content["metadata"].(map[string]any); ok && content["kind"] != "Status" {
		for name, key := range map[string]string{"$uid": "uid", "$rv": "resourceVersion", "$continue": "continue"} {
			if value, ok := meta[key].(string); ok {
				s.variables[name] = value
			}
		}
	}
	warnings := slices.Sorted(slices.Values(response.Header.Values("Warning")))
	flat := flatten(s.t, map[string]any{
		"code": response.Code, "type": response.Header.Get("Content-Type"), "warnings": warnings, "body": content,
	})
	if s.beta {
		for field, value := range flat {
			flat[field] = strings.ReplaceAll(value, "v1beta1", "v1")
		}
	}
	return flat
}
