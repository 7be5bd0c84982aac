package console

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/console/form"
)

const (
	shownOwners = 10
	hiddenValue = "(hidden)"
)

var events = client.Resource[corev1.Event](corev1.SchemeGroupVersion.WithResource("events"))

// condition has what the conditions of most kinds have.
type condition struct{ Type, Status, Reason, Message, Since, Tone string }

type owner struct{ Kind, Name, URL string }

type event struct {
	Type, Reason, Message string
	Last                  time.Time
	Count                 int32
}

type secretValue struct {
	Key, Text string
	Size      int64
	Binary    bool
}

type objectBody struct {
	*resource
	Meta       metav1.Object
	Self, YAML string
	// Open is the address of a page that knows more of this kind.
	Open       string
	Conditions []condition
	Owners     []owner
	Events     []event
	// ListsEvents is set if the user may.
	ListsEvents bool

	IsSecret, Revealed bool
	Values             []secretValue

	MayEdit, MayDelete bool
}

func (v *visit) showObject() error {
	r, err := v.addressed()
	if err != nil {
		return err
	}
	found, err := r.get()
	if err != nil {
		return err
	}
	body := &objectBody{
		resource: r, Meta: found, Self: r.objectURL(r.namespace, r.name), Conditions: conditionsOf(found), Owners: v.ownersOf(found),
		IsSecret: r.GroupResource == "secrets", Revealed: v.param("reveal") == "true",
	}
	switch r.GroupResource {
	case workspacesResource:
		body.Open = workspaceURL(v.path.Join(r.name))
	case exportsResource:
		body.Open = workspaceURL(v.path, "exports", r.name)
	case bindingsResource:
		body.Open = workspaceURL(v.path, "bindings", r.name)
	}
	body.Events, err = v.eventsOf(found)
	body.ListsEvents = v.got("the events", err)
	found.SetManagedFields(nil)
	if body.IsSecret {
		body.Values = takeValues(found, body.Revealed)
	}
	body.YAML = shorten(form.Print(found.Object), form.MaxBytes)
	v.ask(slices.Concat(r.may(&body.MayEdit, "update"), r.may(&body.MayDelete, "delete"))...)
	body.MayDelete = body.MayDelete && found.GetDeletionTimestamp() == nil
	return v.show(page{Template: "object", Title: r.name, Tab: "Objects", Body: body, Command: r.kubectl("get", "--output=yaml")})
}

// takeValues returns a Secret's values. Unless they are revealed, it keeps them out of the result and removes them from the
// object, with its annotations' too: tools keep copies of the object there.
func takeValues(secret *unstructured.Unstructured, revealed bool) (values []secretValue) {
	data, _ := secret.Object["data"].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(data)) {
		encoded, _ := data[key].(string)
		plain, err := base64.StdEncoding.DecodeString(encoded)
		value := secretValue{Key: key, Size: int64(len(plain)), Binary: err != nil || !utf8.Valid(plain)}
		if !revealed {
			data[key] = hiddenValue
		} else if !value.Binary {
			value.Text = string(plain)
		}
		values = append(values, value)
	}
	if annotations := secret.GetAnnotations(); !revealed {
		for key := range annotations {
			annotations[key] = hiddenValue
		}
		secret.SetAnnotations(annotations)
	}
	return values
}

// conditionsOf takes whatever a tenant's schema has under that name.
func conditionsOf(object *unstructured.Unstructured) (all []condition) {
	status, _ := object.Object["status"].(map[string]any)
	items, _ := status["conditions"].([]any)
	for _, item := range items[:min(len(items), pageSize)] {
		members, _ := item.(map[string]any)
		text := func(name string) string {
			value, _ := members[name].(string)
			return shorten(value, 2000)
		}
		next := condition{Type: text("type"), Status: text("status"), Reason: text("reason"), Message: text("message")}
		if since, err := time.Parse(time.RFC3339, text("lastTransitionTime")); err == nil {
			next.Since = duration.HumanDuration(max(time.Since(since), 0))
		}
		// Only some types say which way is the good one.
		if slices.Contains([]string{"Ready", "Available", "Established", "Synced"}, next.Type) {
			next.Tone = map[string]string{"True": "good", "False": "bad"}[next.Status]
		}
		if next.Type != "" {
			all = append(all, next)
		}
	}
	return all
}

// ownersOf links to those whose kinds the workspace serves.
func (v *visit) ownersOf(object metav1.Object) (all []owner) {
	for i, reference := range object.GetOwnerReferences() {
		next := owner{Kind: reference.Kind, Name: reference.Name}
		if gv, err := schema.ParseGroupVersion(reference.APIVersion); err == nil && i < shownOwners {
			r, err := v.discover(gv, func(r *metav1.APIResource) bool { return r.Kind == reference.Kind })
			if v.got("the owners", err) && r.Namespaced {
				next.URL = r.objectURL(object.GetNamespace(), reference.Name)
			} else if err == nil {
				next.URL = r.objectURL("", reference.Name)
			}
		}
		all = append(all, next)
	}
	return all
}

// eventsOf returns the newest of the first few hundred.
func (v *visit) eventsOf(object metav1.Object) (all []event, _ error) {
	list, err := client.Receive[corev1.EventList](v.ctx,
		events.In(v.client, v.path).Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)).Request(http.MethodGet).
			Param("fieldSelector", fields.OneTermEqualSelector("involvedObject.uid", string(object.GetUID())).String()).Param("limit",
			"300"))
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		next := event{item.Type, item.Reason, shorten(item.Message, 2000), item.CreationTimestamp.Time, item.Count}
		if item.Series != nil {
			next.Last, next.Count = item.Series.LastObservedTime.Time, item.Series.Count
		} else if !item.LastTimestamp.IsZero() {
			next.Last = item.LastTimestamp.Time
		}
		all = append(all, next)
	}
	slices.SortStableFunc(all, func(a, b event) int { return b.Last.Compare(a.Last) })
	return all[:min(len(all), pageSize)], nil
}
