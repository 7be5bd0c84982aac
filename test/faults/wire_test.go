package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

// A built-in resource, one from a CRD in each workspace, and a bound one.
const (
	configMaps = "configmaps"
	widgets    = "widgets"
	gadgets    = "gadgets"
)

var resources = []string{configMaps, widgets, gadgets}

// collection returns the URL of a resource in a workspace, or in all of them.
func collection(resource, workspace string) string {
	group := "/apis/example.io/v1"
	if resource == configMaps {
		group = "/api/v1"
	}
	prefix := "/clusters/" + cmp.Or(workspace, "*")
	if workspace == "" && resource == gadgets {
		prefix = "/services/apiexport/root/gadgets" + prefix
	}
	return prefix + group + "/namespaces/default/" + resource
}

// document is an object, a list or a Status. An object's value is in its data or its spec.
type document struct {
	metav1.TypeMeta
	Metadata struct {
		metav1.ObjectMeta
		Continue string `json:"continue,omitempty"`
	} `json:"metadata"`
	Data  map[string]string `json:"data,omitempty"`
	Spec  map[string]any    `json:"spec,omitempty"`
	Items []document        `json:"items,omitempty"`
	// Status is a word in a Status.
	Status json.RawMessage `json:"status,omitempty"`

	Code    int                  `json:"code,omitempty"`
	Message string               `json:"message,omitempty"`
	Details metav1.StatusDetails `json:"details,omitzero"`
}

const colour = "colour"

// manifestOf returns JSON that serves as an object and as a merge patch. A revision of zero is left out.
func manifestOf(t *testing.T, resource, name string, value history.Value, revision int64) []byte {
	d := &document{}
	d.Metadata.Name, d.Metadata.Labels = name, map[string]string{colour: value.Colour()}
	if revision != 0 {
		d.Metadata.ResourceVersion = fmt.Sprint(revision)
	}
	if resource == configMaps {
		d.Data = map[string]string{colour: string(value)}
	} else {
		d.APIVersion, d.Kind = "example.io/v1", map[string]string{widgets: "Widget", gadgets: "Gadget"}[resource]
		d.Spec = map[string]any{colour: value}
	}
	encoded, err := json.Marshal(d)
	if err != nil {
		t.Error(err)
	}
	return encoded
}

func (d *document) condition(name string) metav1.ConditionStatus {
	var status struct{ Conditions []metav1.Condition }
	if json.Unmarshal(d.Status, &status) != nil || meta.FindStatusCondition(status.Conditions, name) == nil {
		return ""
	}
	return meta.FindStatusCondition(status.Conditions, name).Status
}

func (d *document) revision() int64 {
	revision, _ := strconv.ParseInt(d.Metadata.ResourceVersion, 10, 64) // the checks refuse a zero
	return revision
}

// ours tells the test's objects from those that every workspace has.
func (d *document) ours() bool { return d.Metadata.Name != "kube-root-ca.crt" }

func (d *document) object(resource string) history.Object {
	value, _ := d.Spec[colour].(string)
	return history.Object{
		Key: history.Key{Resource: resource, Workspace: d.Metadata.Annotations["kcp.io/cluster"], Name: d.Metadata.Name},
		UID: string(d.Metadata.UID), Value: history.Value(cmp.Or(value, d.Data[colour])), Revision: d.revision(),
	}
}

// errGarbled marks an answer that arrived whole and cannot be read, which no fault excuses.
var errGarbled = errors.New("the answer is garbled")

func decode(content []byte) (*document, error) {
	var err error
	if bytes.HasPrefix(content, []byte("k8s\x00")) {
		var obj runtime.Object
		if obj, err = runtime.Decode(scheme.Codecs.UniversalDeserializer(), content); err == nil {
			content, err = json.Marshal(obj)
		}
	}
	d := &document{}
	if err == nil {
		err = json.Unmarshal(content, d)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w in %.500q", errGarbled, err, content)
	}
	return d, nil
}

// endpoint reaches one life of one server. It never repeats a request.
type endpoint struct {
	server        int
	url           string
	admin, master *http.Client
}

type request struct {
	method, path string
	body         []byte
	// protobuf asks for it where the resource has it.
	protobuf bool
}

func (e *endpoint) open(ctx context.Context, r request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, e.url+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", runtime.ContentTypeJSON)
	if r.method == http.MethodPatch {
		req.Header.Set("Content-Type", string(types.MergePatchType))
	}
	if r.protobuf {
		req.Header.Set("Accept", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON)
	}
	if strings.Contains(r.path, "/clusters/*/") {
		return e.master.Do(req)
	}
	return e.admin.Do(req)
}

func (e *endpoint) send(ctx context.Context, r request) (int, *document, error) {
	answer, err := e.open(ctx, r)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	content, err := io.ReadAll(answer.Body)
	if err != nil {
		return 0, nil, err
	}
	d, err := decode(content)
	return answer.StatusCode, d, err
}

// events returns what reads the next event of a watch. A refusal reads as an ERROR event.
func events(answer *http.Response) func() (history.EventType, *document, error) {
	var event metav1.WatchEvent
	text := json.NewDecoder(answer.Body)
	read := func() error { return text.Decode(&event) }
	switch {
	case answer.StatusCode != http.StatusOK:
		read = func() (err error) {
			event.Type = "ERROR"
			event.Object.Raw, err = io.ReadAll(answer.Body)
			return err
		}
	case strings.HasPrefix(answer.Header.Get("Content-Type"), runtime.ContentTypeProtobuf):
		types := runtime.NewScheme()
		metav1.AddToGroupVersion(types, corev1.SchemeGroupVersion)
		frames := streaming.NewDecoder(protobuf.LengthDelimitedFramer.NewFrameReader(answer.Body), protobuf.NewRawSerializer(types, types))
		read = func() error {
			_, _, err := frames.Decode(nil, &event)
			return err
		}
	}
	return func() (history.EventType, *document, error) {
		event = metav1.WatchEvent{}
		if err := read(); err != nil {
			if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
				err = fmt.Errorf("%w: %w", errGarbled, err)
			}
			return "", nil, err
		}
		d, err := decode(event.Object.Raw)
		return history.EventType(event.Type), d, err
	}
}
