package directwrite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime/debug"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/coppice-dev/coppice/internal/resources/fieldowners"
)

// spy is the storage, the admission, the audit sink and the recorder of warnings of one request. It notes what they are told.
type spy struct {
	rest.Getter
	t     *testing.T
	notes []string
	// direct is set if this package has called the storage.
	direct bool
}

func (w *spy) note(what string, values ...any) {
	text, err := json.Marshal(values)
	if err != nil {
		w.t.Error(err)
	}
	w.notes = append(w.notes, what+" "+string(text))
}

func (w *spy) AddWarning(_, text string)      { w.note("warning", text) }
func (*spy) Handles(admission.Operation) bool { return true }
func (*spy) New() runtime.Object              { return &corev1.ConfigMap{} }

func (w *spy) noteAttributes(phase string, a admission.Attributes) error {
	w.note(phase, a.GetName(), a.GetNamespace(), a.GetKind(), a.GetResource(), a.GetSubresource(), a.GetOperation(),
		a.GetOperationOptions(), a.IsDryRun(), a.GetUserInfo(), a.GetObject(), a.GetOldObject())
	if a.GetObject().(*corev1.ConfigMap).Data["do"] == "refuse to "+phase {
		return admission.NewForbidden(a, errors.New("as ordered"))
	}
	return a.AddAnnotation("example.io/"+phase, "done")
}

func (w *spy) Admit(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	switch obj := a.GetObject().(*corev1.ConfigMap); obj.Data["do"] {
	case "break managers":
		obj.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "broken"}}
	case "drop managers":
		obj.ManagedFields = nil
	case "repeat owners":
		obj.OwnerReferences = []metav1.OwnerReference{{UID: "u"}, {UID: "u", Name: "other"}, {UID: "u"}}
	}
	return w.noteAttributes("admit", a)
}

func (w *spy) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return w.noteAttributes("validate", a)
}

func (w *spy) noteStore(ctx context.Context, obj, options runtime.Object) {
	_, bounded := ctx.Deadline()
	w.note("store", request.NamespaceValue(ctx), bounded, obj, options)
	w.direct = strings.Contains(string(debug.Stack()), "directwrite.(*write)")
}

func (w *spy) Create(
	ctx context.Context, obj runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	w.noteStore(ctx, obj, options)
	return obj, validate(ctx, obj)
}

func (w *spy) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	live := &corev1.ConfigMap{}
	if name == "old" {
		live.Name, live.Namespace, live.UID, live.Data = name, "space", "uid", map[string]string{"taken": "yes"}
	}
	obj, err := info.UpdatedObject(ctx, live)
	if err != nil {
		return nil, false, err
	}
	w.noteStore(ctx, obj, options)
	if live.UID == "" {
		return obj, true, validateCreate(ctx, obj)
	}
	return obj, false, validate(ctx, obj, live)
}

func newHandler(t *testing.T) Handler {
	kind, s := corev1.SchemeGroupVersion.WithKind("ConfigMap"), scheme.Scheme
	fieldTypes := applyconfigurations.NewTypeConverter(s)
	upstream, err := managedfields.NewDefaultFieldManager(fieldTypes, s, s, s, kind, kind.GroupVersion(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	scope := &handlers.RequestScope{
		Namer: handlers.ContextBasedNaming{Namer: meta.NewAccessor()}, Serializer: scheme.Codecs, Creater: s, Typer: s, Defaulter: s,
		Convertor: s, UnsafeConvertor: s, Kind: kind, Resource: kind.GroupVersion().WithResource("configmaps"), FieldManager: upstream,
		HubGroupVersion: kind.GroupVersion(), MetaGroupVersion: metav1.SchemeGroupVersion,
		Authorizer: authorizerfactory.NewAlwaysAllowAuthorizer(),
	}
	owners, err := fieldowners.New(scope, fieldTypes, fieldpath.NewExcludeSetFilter(fieldpath.NewSet()))
	if err != nil {
		t.Fatal(err)
	}
	return Handler{Scope: scope, Owners: owners}
}

// call is an apply if it has a name, and else a create.
type call struct {
	name, query, header, body string
	level                     auditinternal.Level
}

var times = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+Z`)

func (c call) send(t *testing.T, h Handler) (story string, direct bool) {
	w := &spy{t: t}
	h.Admission = w
	serve, contentType := h.Create(w), "application/json"
	if c.name != "" {
		serve, contentType = h.Apply(w), string(types.ApplyYAMLPatchType)
	}
	ctx := request.WithRequestInfo(t.Context(), &request.RequestInfo{IsResourceRequest: true, Namespace: "space", Name: c.name})
	ctx = audit.WithAuditContext(warning.WithWarningRecorder(request.WithUser(ctx, &user.DefaultInfo{Name: "ada"}), w))
	event := audit.AuditContextFrom(ctx)
	if err := event.Init(audit.RequestAuditConfig{Level: c.level}, w); err != nil {
		t.Fatal(err)
	}
	req := httptest.NewRequestWithContext(ctx, http.MethodPost, "/?"+c.query, strings.NewReader(c.body))
	req.Header.Set("Content-Type", contentType)
	if key, value, ok := strings.Cut(c.header, ": "); ok {
		req.Header.Set(key, value)
	}
	answer := httptest.NewRecorder()
	serve(answer, req)
	event.ProcessEventStage(ctx, auditinternal.StageResponseComplete)
	return times.ReplaceAllString(fmt.Sprintln(answer.Code, answer.Header(), answer.Body, strings.Join(w.notes, "\n")), "now"), w.direct
}

func (w *spy) ProcessEvents(events ...*auditinternal.Event) bool {
	for _, event := range events {
		w.note("audit", event.ObjectRef, event.Annotations, event.ResponseStatus, textOf(event.RequestObject), textOf(event.ResponseObject))
	}
	return true
}

func textOf(body *runtime.Unknown) string {
	if body == nil {
		return "none"
	}
	return string(body.Raw)
}

func TestAnswersAreThoseOfKubernetesHandlers(t *testing.T) {
	with := func(metadata, rest string) string {
		return `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"old"` + metadata + `}` + rest + `}`
	}
	do := func(what string) string { return with("", `,"data":{"do":"`+what+`"}`) }
	const owner = `{"apiVersion":"v1","kind":"A","name":"a","uid":"u"}`
	bodies := []string{
		do("nothing"), do("refuse to admit"), do("refuse to validate"), do("break managers"), do("drop managers"), do("repeat owners"),
		with("", ""), with("", `,"data":{"taken":"no"}`), with("", `,"unknown":1`),
		with("", `,"data":{"a":"b","a":"c"}`), with("", `,"data":1`),
		with(`,"namespace":"other"`, ""), with(`,"namespace":""`, ""), with(`,"uid":"x","creationTimestamp":"2020-01-01T00:00:00Z"`, ""),
		with(`,"ownerReferences":[`+owner+`,`+owner+`]`, ""), with(`,"managedFields":[{}]`, `,"data":{"a":"b"}`),
		with(`,"creationTimestamp":null,"labels":{},"finalizers":[]`, `,"data":{"a":null},"binaryData":{"a":"YQ==","b":"","c":null}`),
		with("", `,"binaryData":{"a":"Y\nQ=="}`), with("", `,"Data":{}`), with("", `,"data":{"a":"\ud83d"}`), with(`,"generation":1.0`, ""),
		`{"metadata":{"generateName":"a"}}`, `{"apiVersion":"v1","kind":"Secret"}`,
		`{"apiVersion":"v2","kind":"ConfigMap"}`, "{", "", "null",
		"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: old}\ndata: {a: é}", strings.Replace(do("nothing"), "old", "new", 1),
	}
	settings := []call{
		{}, {query: "fieldManager=m"}, {query: "fieldManager=m&force=true"}, {query: "fieldManager=m&dryRun=All"}, {query: "dryRun=Some"},
		{query: "fieldManager=m&fieldValidation=Strict"}, {query: "fieldManager=m&fieldValidation=Ignore"},
		{query: "fieldManager=m&pretty=true"},
		{header: "User-Agent: tool/1"}, {header: "User-Agent: a\tb"},
		{header: "Content-Type: application/yaml"}, {header: "Accept: text/html"},
		{query: "fieldManager=m", header: "Accept: application/yaml"},
		{query: "fieldManager=m", header: "Accept: application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"},
	}
	h, direct := newHandler(t), map[string]int{}
	for _, name := range []string{"", "old", "new"} {
		for i, c := range settings {
			for j, body := range bodies {
				c.name, c.body, c.level = name, body, []auditinternal.Level{
					auditinternal.LevelMetadata, auditinternal.LevelRequestResponse,
				}[(i+j)%2]
				if name != "" && strings.HasPrefix(c.header, "Content-Type") {
					continue
				}
				got, wasDirect := c.send(t, h)
				if want, _ := c.send(t, Handler{Scope: h.Scope}); got != want {
					t.Fatalf("%+v gives\n%s\nwant\n%s", c, got, want)
				}
				if wasDirect {
					direct[name]++
				}
			}
		}
	}
	if direct[""] < 50 || direct["old"] < 50 {
		t.Errorf("too few requests were served directly: %v", direct)
	}
}
