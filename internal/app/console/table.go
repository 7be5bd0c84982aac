package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

const (
	changesPath = "/changes"
	asTable     = "application/json;as=Table;g=meta.k8s.io;v=v1"
	// watchFor stays below the time that the server gives a page.
	watchFor = 45 * time.Second
)

// servedTable is the part of a metav1.Table that is shown.
type servedTable struct {
	Metadata metav1.ListMeta                `json:"metadata"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []struct {
		Cells  []json.RawMessage `json:"cells"`
		Object struct {
			Metadata struct {
				Name      string       `json:"name"`
				Namespace string       `json:"namespace"`
				Deleted   *metav1.Time `json:"deletionTimestamp"`
			} `json:"metadata"`
		} `json:"object"`
	} `json:"rows"`
}

type row struct {
	Name, Namespace, URL string
	Deleted              bool
	Cells                []string
}

type table struct {
	*resource
	// Namespace is empty for all of them, which takes ListsAll.
	Namespace, Name, Selector string
	Namespaces                []string
	ListsAll                  bool
	Wide, HasWide             bool

	Columns []metav1.TableColumnDefinition
	Rows    []row
	// Remaining counts the objects after this page, if the server knows.
	Remaining int64
	// First, Next, New and Changes are addresses. Each may be empty.
	First, Next, New, Changes string
	// Failure is why the filters give no list.
	Failure string
}

func (v *visit) showTable() error {
	r, err := v.addressed()
	if err != nil {
		return err
	}
	t := &table{resource: r, Name: v.param("name"), Selector: v.param("selector"), Wide: v.param("wide") != ""}
	if v.ask(may(&t.ListsAll, v.path, "list", r.GroupResource, "", "")); r.Namespaced && !t.ListsAll {
		r.namespace = cmp.Or(r.namespace, metav1.NamespaceDefault)
	}
	t.Namespace = r.namespace
	filters := []string{"namespace", r.namespace, "name", t.Name, "selector", t.Selector, "wide", v.param("wide")}
	request := v.selecting(r.request(http.MethodGet)).SetHeader("Accept", asTable).Param("limit", strconv.Itoa(pageSize))
	if from := v.req.FormValue("from"); from != "" {
		// A later page shows the present, and its address does not expire.
		const latest = -1
		token, err := storage.EncodeContinue("/"+from, "/", latest)
		if err != nil {
			return err
		}
		request.Param("continue", token)
		t.First = withQuery(r.URL, filters...)
	}
	p := page{Template: "table", Title: r.Kind, Tab: "Objects", Body: t, Command: t.command()}
	served, err := client.Receive[servedTable](v.ctx, request)
	if apierrors.IsBadRequest(err) || (apierrors.IsForbidden(err) && r.Namespaced) {
		t.Failure, p.Code = err.Error(), int(statusOf(err).Code) // another filter may help
		return v.show(p)
	} else if err != nil {
		return err
	}
	t.fill(served)
	if served.Metadata.Continue != "" {
		from, _, err := storage.DecodeContinue(served.Metadata.Continue, "")
		if err != nil {
			return err
		}
		t.Next, t.Remaining = withQuery(r.URL, append(filters, "from", from)...), ptr.Deref(served.Metadata.RemainingItemCount, 0)
	}
	var watches, creates, reads bool
	questions := slices.Concat(r.may(&watches, "watch"), r.may(&reads, "get"))
	if slices.Contains(r.verbs, "create") {
		questions = append(questions, may(&creates, v.path, "create", r.GroupResource, r.namespaceOfNew(), ""))
	}
	v.ask(questions...)
	if watches {
		t.Changes = withQuery(r.URL+changesPath, append(filters, "after", served.Metadata.ResourceVersion)...)
	}
	if creates {
		t.New = withQuery(r.URL+"/new", "namespace", r.namespace)
	}
	for i := range t.Rows {
		if reads {
			t.Rows[i].URL = r.objectURL(t.Rows[i].Namespace, t.Rows[i].Name)
		}
	}
	if r.Namespaced {
		t.Namespaces = v.someNamespaces()
	}
	return v.show(p)
}

func (r *resource) namespaceOfNew() string {
	if !r.Namespaced {
		return ""
	}
	return cmp.Or(r.namespace, metav1.NamespaceDefault)
}

func (t *table) command() string {
	scope, output := flag("namespace", t.Namespace), ""
	if t.Namespaced && t.Namespace == "" {
		scope = "--all-namespaces"
	}
	if t.Wide {
		output = "wide"
	}
	return t.visit.kubectl("get", t.GroupResource, scope, flag("selector", t.Selector), flag("field-selector", nameSelector(t.Name)),
		flag("output", output))
}

func nameSelector(name string) string {
	if name == "" {
		return ""
	}
	return fields.OneTermEqualSelector("metadata.name", name).String()
}

// selecting applies the filters in the address.
func (v *visit) selecting(request *rest.Request) *rest.Request {
	return request.Param("labelSelector", v.param("selector")).Param("fieldSelector", nameSelector(v.param("name")))
}

// fill leaves out the column of the name, which the page has anyway.
func (t *table) fill(served *servedTable) {
	var shown []int
	for i, column := range served.Columns {
		t.HasWide = t.HasWide || (column.Priority > 0 && column.Format != "name")
		if (column.Format != "name" || column.Name != "Name") && (column.Priority == 0 || t.Wide) {
			shown, t.Columns = append(shown, i), append(t.Columns, column)
		}
	}
	for _, item := range served.Rows {
		meta := item.Object.Metadata
		next := row{Name: meta.Name, Namespace: meta.Namespace, Deleted: meta.Deleted != nil}
		for _, i := range shown {
			var text string
			if i < len(item.Cells) && json.Unmarshal(item.Cells[i], &text) != nil {
				text = string(item.Cells[i]) // a number or a boolean
			}
			next.Cells = append(next.Cells, shorten(text, 200))
		}
		t.Rows = append(t.Rows, next)
	}
}

func shorten(text string, most int) string {
	if short := fmt.Sprintf("%.*s", most, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}

// someNamespaces returns suggestions.
func (v *visit) someNamespaces() (names []string) {
	list, err := client.Receive[metav1.PartialObjectMetadataList](v.ctx, v.client.Request(http.MethodGet, v.path, "api/v1/namespaces").
		SetHeader("Accept", metadataList).Param("limit", strconv.Itoa(pageSize)))
	if v.got("the namespaces", err) {
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
	}
	return names
}

// awaitChange answers when a table has changed after a revision, or when some time has passed. The script then fetches its page.
func (v *visit) awaitChange() error {
	r, err := v.addressed()
	if err != nil {
		return err
	}
	v.release() // it holds nothing, and counts as a watch
	events, err := v.selecting(r.request(http.MethodGet)).Param("watch", "true").Param("resourceVersion", v.param("after")).
		Param("timeoutSeconds", fmt.Sprint(watchFor.Seconds())).
		SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Stream(v.ctx)
	if err == nil {
		if _, err = events.Read(make([]byte, 1)); errors.Is(err, io.EOF) {
			err = nil
		}
		err = cmp.Or(err, events.Close())
	}
	if err != nil && !apierrors.IsResourceExpired(err) {
		return err
	}
	v.w.WriteHeader(http.StatusNoContent)
	return nil
}
