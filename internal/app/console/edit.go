package console

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/console/form"
)

// The two ways to edit an object.
const asForm, asYAML = "form", "yaml"

// editor is the page that creates or changes an object. All of its state is in the form, so what was typed survives any failure.
type editor struct {
	*resource
	IsNew      bool
	Name, Back string
	Mode       string
	// HasForm is not set for a kind whose schema names no fields.
	HasForm bool
	// Base is the object when the edit began, and Draft the one that the Fields were made from. Both are JSON.
	Base, Draft string
	UID         types.UID
	Fields      *form.Field
	Text        string

	// Errors are those that belong to no field. HasErrors is set for any.
	Errors    []string
	HasErrors bool
	// Changes are what others have done meanwhile, and Seen is their digest. Sent back, it means that the user has read them.
	Changes []form.Change
	Seen    string

	document *form.Document
	schema   *form.Schema
}

func (v *visit) editObject() error {
	r, err := v.addressed()
	if err != nil {
		return err
	}
	e := &editor{resource: r, IsNew: r.name == "", Name: r.name, Mode: asForm, Back: r.objectURL(r.namespace, r.name)}
	p := page{Template: "edit", Title: "Edit " + r.name, Tab: "Objects", Body: e, Command: r.kubectl("edit")}
	if e.IsNew {
		e.Back, p.Title, p.Command = withQuery(r.URL, "namespace", r.namespace), "New "+r.Kind, v.kubectl("create", "--filename=FILE")
	}
	if v.param("mode") == asYAML {
		e.Mode = asYAML
	}
	e.loadSchema()
	if !v.posted() {
		if err := e.begin(); err != nil {
			return err
		}
		return v.show(p)
	}
	saved, err := e.proceed()
	if saved != nil {
		word := map[bool]string{true: "created", false: "saved"}[e.IsNew]
		return v.redirect(r.objectURL(saved.GetNamespace(), saved.GetName()) + "?done=" + word)
	}
	if err != nil {
		p.Code = int(statusOf(err).Code)
		e.blame(err)
	}
	return v.show(p)
}

// loadSchema leaves out what only the server writes.
func (e *editor) loadSchema() {
	v, gv := e.visit, e.gvr.GroupVersion()
	var err error
	e.document, err = client.Receive[form.Document](v.ctx, v.client.Request(http.MethodGet, v.path, "openapi/v3", apiPath(gv)).
		SetHeader("Accept", "application/json"))
	if !v.got("the fields", err) {
		e.document = &form.Document{}
	}
	own := *e.document.Kind(gv.WithKind(e.Kind))
	if e.HasForm = len(own.Properties) > 0; !e.HasForm {
		e.Mode = asYAML
	}
	texts := json.RawMessage(`{"type": "string"}`)
	meta := &form.Schema{Properties: map[string]*form.Schema{"labels": {Values: texts}, "annotations": {Values: texts}}}
	if e.IsNew {
		meta.Properties["name"], meta.Required = &form.Schema{Type: "string"}, []string{"name", "namespace"}
		if e.Namespaced {
			meta.Properties["namespace"] = &form.Schema{Type: "string"}
		}
	}
	e.schema = &form.Schema{Required: append(slices.Clip(own.Required), "metadata"), Properties: map[string]*form.Schema{"metadata": meta}}
	for name, property := range own.Properties {
		if name != "metadata" && name != "apiVersion" && name != "kind" && (name != "status" || !e.hasStatus) {
			e.schema.Properties[name] = property
		}
	}
}

// editable returns a copy of an object without what only the server writes.
func (e *editor) editable(object *unstructured.Unstructured) map[string]any {
	own := object.DeepCopy()
	if e.hasStatus {
		delete(own.Object, "status")
	}
	annotations := own.GetAnnotations()
	if delete(annotations, core.ClusterAnnotation); len(annotations) == 0 {
		annotations = nil
	}
	own.SetAnnotations(annotations)
	for _, name := range []string{
		"managedFields", "resourceVersion", "generation", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
	} {
		unstructured.RemoveNestedField(own.Object, "metadata", name)
	}
	return own.Object
}

func (e *editor) begin() error {
	v := e.visit
	if e.IsNew {
		if err := v.require(v.path, "create", e.GroupResource, e.namespaceOfNew(), ""); err != nil {
			return err
		}
		object := &unstructured.Unstructured{}
		object.Object, _ = e.document.Initial(e.schema).(map[string]any)
		if spec := e.document.Initial(e.schema.Properties["spec"]); spec != nil {
			object.Object["spec"] = spec
		}
		object.SetGroupVersionKind(e.gvr.GroupVersion().WithKind(e.Kind))
		object.Object["metadata"] = map[string]any{"name": ""}
		object.SetNamespace(e.namespaceOfNew())
		return e.present(object.Object)
	}
	if err := v.require(v.path, "update", e.GroupResource, e.namespace, e.name); err != nil {
		return err
	}
	found, err := e.get()
	if err != nil {
		return err
	}
	object := e.editable(found)
	encoded, err := json.Marshal(object)
	if err == nil {
		_, err = form.Parse(string(encoded)) // as it will be when it comes back
	}
	if err != nil {
		return refusal(http.StatusRequestEntityTooLarge, "%v", err)
	}
	e.Base, e.UID = string(encoded), found.GetUID()
	return e.present(object)
}

// present makes the form of an object.
func (e *editor) present(object map[string]any) error {
	if e.Mode == asYAML {
		e.Fields, e.Text = nil, form.Print(object)
		return nil
	}
	encoded, err := json.Marshal(object)
	e.Fields, e.Draft = e.document.Build(e.schema, object), string(encoded)
	return err
}

func parseObject(text string) (map[string]any, error) {
	value, err := form.Parse(text)
	if err != nil {
		return nil, refusal(http.StatusBadRequest, "%v", err)
	}
	object, isObject := value.(map[string]any)
	if !isObject {
		return nil, refusal(http.StatusBadRequest, "This must be one object, with apiVersion, kind and metadata.")
	}
	return object, nil
}

var errInFields = refusal(http.StatusUnprocessableEntity, "")

// proceed reads the form, and does what its button says. It returns the object if that has been saved.
func (e *editor) proceed() (_ *unstructured.Unstructured, err error) {
	sent := e.visit.req.PostForm
	e.Base, e.Draft, e.UID, e.Seen = sent.Get("base"), sent.Get("draft"), types.UID(sent.Get("uid")), sent.Get("seen")
	var object map[string]any
	var focus string
	if sent.Has("text") {
		e.Mode, e.Text = asYAML, sent.Get("text")
		if object, err = parseObject(e.Text); err != nil {
			return nil, err
		}
	} else {
		if object, err = parseObject(e.Draft); err != nil {
			e.Mode, e.Text = asYAML, e.Draft
			return nil, err
		}
		e.Mode, e.Fields = asForm, e.document.Build(e.schema, object)
		if object, focus = e.Fields.Read(sent); object == nil {
			return nil, errInFields
		}
	}
	switching := sent.Get("switch") == asForm || sent.Get("switch") == asYAML
	if switching {
		e.Mode = sent.Get("switch")
	}
	if switching || e.Mode == asForm {
		if err := e.present(object); err != nil {
			return nil, err
		}
	}
	if switching || sent.Has("add") || sent.Has("remove") {
		if e.Fields != nil {
			e.Fields.FocusOn(func(f *form.Field) bool { return f.Name == focus })
		}
		return nil, nil
	}
	if e.IsNew {
		return e.create(&unstructured.Unstructured{Object: object})
	}
	return e.update(object)
}

func (e *editor) create(object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	namespace := ""
	if e.Namespaced {
		namespace = cmp.Or(object.GetNamespace(), e.namespaceOfNew())
	}
	return client.Send(e.visit.ctx, e.objects(namespace).Request(http.MethodPost).Param("fieldValidation", "Strict"), object)
}

// update applies the edit to the object as it is now. If others have changed what can be edited, the user sees that first.
func (e *editor) update(mine map[string]any) (saved *unstructured.Unstructured, _ error) {
	base, err := parseObject(e.Base)
	if err != nil {
		return nil, err
	}
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		latest, err := e.get()
		if err != nil {
			return err
		} else if latest.GetUID() != e.UID {
			return refusal(http.StatusGone, "This object has been deleted, and another has its name. Copy what you need to that one.")
		}
		_, changes := form.Merge(base, mine, e.editable(latest))
		if seen := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", changes))); len(changes) > 0 && seen != e.Seen {
			e.Changes, e.Seen = changes, seen
			return nil
		}
		next, _ := form.Merge(base, mine, latest.Object)
		object := &unstructured.Unstructured{Object: next}
		object.SetResourceVersion(latest.GetResourceVersion())
		saved, err = client.Send(e.visit.ctx, e.request(http.MethodPut).Name(e.name).Param("fieldValidation", "Strict"), object)
		return err
	})
	if e.Changes != nil {
		return nil, refusal(http.StatusConflict, "")
	}
	return saved, err
}

// blame puts each cause beside its field.
func (e *editor) blame(err error) {
	e.HasErrors = e.Changes == nil
	for _, cause := range causesOf(err) {
		if cause.Message != "" && (e.Fields == nil || cause.Field == "" || !e.Fields.Blame(cause.Field, cause.Message)) {
			e.Errors = append(e.Errors, strings.TrimPrefix(cause.Field+": "+cause.Message, ": "))
		}
	}
	if e.Fields != nil && len(e.Errors) == 0 {
		e.Fields.FocusOn(func(f *form.Field) bool { return len(f.Errors) > 0 })
	}
}
