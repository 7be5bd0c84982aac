package sharing

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const streaming = "?watch=1&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"

// mirror holds what an informer would: the names from a list, and from the events since.
type mirror struct {
	client   *kit.Client
	url      string
	watch    *kit.Watch
	names    map[string]bool
	revision int
}

func follow(client *kit.Client, url string) *mirror {
	client.T.Helper()
	list := client.Get(url).OK()
	m := &mirror{client: client, url: url, names: map[string]bool{}, revision: revisionOf(client.T, list)}
	for name := range strings.FieldsSeq(list.Field(kit.Names)) {
		m.names[name] = true
	}
	m.reconnect()
	return m
}

func revisionOf(t testing.TB, response *kit.Response) int {
	t.Helper()
	number, err := strconv.Atoi(response.Field(revision))
	kit.Must(t, err)
	return number
}

func (m *mirror) reconnect() {
	m.client.T.Helper()
	m.watch = m.client.Watch(fmt.Sprint(m.url, "?watch=1&resourceVersion=", m.revision))
}

// step takes one event, which must have a revision of its own.
func (m *mirror) step() *kit.Event {
	t := m.client.T
	t.Helper()
	event := m.watch.Next()
	if event == nil || event.Type == "ERROR" || revisionOf(t, event.Response) <= m.revision {
		t.Fatalf("after revision %d, with %d objects, the watch gave %v", m.revision, len(m.names), event)
	}
	m.revision = revisionOf(t, event.Response)
	m.names[event.Field(name)] = true
	if event.Type == "DELETED" {
		delete(m.names, event.Field(name))
	}
	return event
}

// await takes events until the mirror holds just these names.
func (m *mirror) await(names ...string) {
	m.client.T.Helper()
	slices.Sort(names)
	for !slices.Equal(slices.Sorted(maps.Keys(m.names)), names) {
		m.step()
	}
}

func wantEndOfInitialEvents(watch *kit.Watch) {
	watch.Want("BOOKMARK", "").Has(kit.Annotation("k8s.io/initial-events-end"), "true")
}

func TestAWatchOpenedBeforeTheFirstBindingSyncsAndDelivers(t *testing.T) {
	t.Parallel()
	s, tenant := newService(t, onSecrets), newSpace(t)
	tenant.Post(secrets, secret("name: earlier")).OK()
	view := s.as("controller").AtURL(s.expectedURL() + "/clusters/*")
	gadgets, claimed, bindings := view.Watch(allGadgets+streaming), view.Watch(allSecrets+streaming), view.Watch(kit.Bindings+streaming)
	for _, watch := range []*kit.Watch{gadgets, claimed, bindings} {
		wantEndOfInitialEvents(watch)
	}
	newService(t, onSecrets).consumer(onSecrets.accepted()).Post(secrets, secret("name: foreign")).OK()
	s.bindIn(tenant, onSecrets.accepted())
	tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	bindings.Want("ADDED", "gadgets").Has(clusterOf, tenant.ID)
	claimed.Want("ADDED", "earlier")
	gadgets.Want("ADDED", "a").Has(clusterOf, tenant.ID)

	for _, cluster := range []string{"*", tenant.ID} {
		for url, first := range map[string]string{allGadgets: "a", allSecrets: "earlier", kit.Bindings: "gadgets"} {
			watch := s.view(cluster).Watch(url + streaming)
			watch.Want("ADDED", first)
			wantEndOfInitialEvents(watch)
		}
	}
}

func TestObjectsEnterAndLeaveAWatchWithTheirClaim(t *testing.T) {
	t.Parallel()
	for _, across := range []bool{true, false} {
		s := newService(t, onSecrets)
		red, blue := onSecrets.within("matchLabels: {team: red}"), onSecrets.within("matchLabels: {team: blue}")
		tenant := s.consumer(red)
		view := s.view(tenant.ID)
		if across {
			view = s.view("*")
		}
		m := follow(view, allSecrets)
		watch := m.watch
		tenant.Post(secrets, secret("name: b, labels: {team: blue}")).OK()
		created := tenant.Post(secrets, secret("name: r, labels: {team: red}, annotations: {note: private}, "+
			"ownerReferences: [{apiVersion: v1, kind: Namespace, name: default, uid: "+
			tenant.Get(kit.Namespaces+"/default").Field(uid)+"}]")).OK()
		watch.Want("ADDED", "r")

		s.answer(tenant, blue).OK()
		moved := map[string]*kit.Event{}
		for range 2 {
			event := m.step()
			moved[event.Type] = event
		}
		m.await("b")
		moved["ADDED"].Has(".data.password", "c3dvcmRmaXNo")
		moved["DELETED"].Has(name, "r").Has(".kind", "Secret").Has(uid, created.Field(uid)).Has(clusterOf, tenant.ID).Has(kit.Label("team"),
			"red").
			Has(".metadata.ownerReferences[*].name", "default").Has(".data", "").Has(kit.Annotation("note"), "")
		s.awaitClaims(tenant)

		tenant.Patch(secrets+"/b", "{metadata: {labels: {team: none}}, stringData: {password: new}}").OK()
		if left := watch.Want("DELETED", "b"); left.Field(".data.password") == "bmV3" {
			t.Errorf("the event shows what was written outside the selector: %s", left)
		}
		tenant.Patch(secrets+"/b", "{metadata: {labels: {team: blue}}}").OK()
		watch.Want("ADDED", "b")

		for _, change := range []func(){
			func() { s.answer(tenant, onSecrets.rejected()).OK() },
			func() { s.answer(tenant, claimOn("", "secrets", "get, list").within("matchLabels: {team: blue}")).OK() },
			func() { s.ask(claimOn("", "secrets", "get, list")) },
		} {
			change()
			watch.Want("DELETED", "b")
			s.awaitClaims(tenant)
			s.ask(onSecrets)
			s.answer(tenant, blue).OK()
			watch.Want("ADDED", "b")
			s.awaitClaims(tenant)
		}
		tenant.Delete(binding).OK()
		watch.Want("DELETED", "b").Has(".data", "")
	}
}

func TestObjectsLeaveAWatchWithTheirBindingOrWorkspace(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	unbinding, vanishing := s.consumer(onSecrets.accepted()), s.consumer(onSecrets.accepted())
	for _, tenant := range []space{unbinding, vanishing} {
		tenant.Post(kit.Gadgets, kit.Gadget("name: in-"+tenant.ID+", finalizers: [example.io/provider]")).OK()
		tenant.Post(secrets, secret("name: in-"+tenant.ID)).OK()
	}
	gadgets, claimed := follow(s.view("*"), allGadgets), follow(s.view("*"), allSecrets)
	inFirst, inSecond := s.view(unbinding.ID), s.view(vanishing.ID)

	// The provider keeps its access for as long as it has finalizers to remove.
	unbinding.Delete(binding).OK()
	gadgets.step()
	inFirst.Get(secrets).Has(kit.Names, "in-"+unbinding.ID)
	inFirst.Patch(kit.Gadgets+"/in-"+unbinding.ID, "{metadata: {finalizers: null}}").OK()
	gadgets.await("in-" + vanishing.ID)
	claimed.await("in-" + vanishing.ID)

	s.In("root").Delete(kit.Workspaces + "/" + strings.TrimPrefix(vanishing.Path, "root:")).OK()
	gadgets.step()
	inSecond.Patch(kit.Gadgets+"/in-"+vanishing.ID, "{metadata: {finalizers: null}}").OK()
	gadgets.await()
	claimed.await()
	s.Await(endpointSlice+"/gadgets", urls, "")
}

// crowded returns a consumer with more Secrets than the server labels in one go, and no claim accepted.
func crowded(s service) (tenant space, names []string) {
	tenant = s.consumer()
	for i := range 300 {
		names = append(names, tenant.Post(secrets, secret(fmt.Sprint("name: s", i))).OK().Field(name))
	}
	return tenant, names
}

func TestAWatchThatReconnectsInTheMiddleMissesNothing(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant, names := crowded(s)
	m := follow(s.view("*"), allSecrets)
	for _, change := range []struct{ answer, event string }{{onSecrets.accepted(), "ADDED"}, {onSecrets.rejected(), "DELETED"}} {
		s.answer(tenant, change.answer).OK()
		var seen []string
		for i := range names {
			event := m.step()
			seen = append(seen, event.Field(name))
			if event.Type != change.event {
				t.Fatalf("want %s, got %v", change.event, event)
			}
			if i%50 == 0 {
				m.reconnect()
			}
		}
		wantSet(t, strings.Join(seen, " "), names...)
		s.awaitClaims(tenant)
	}
}

func TestAClaimThatIsWithdrawnAndAcceptedAgainAtOnceLosesNothing(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant, names := crowded(s)
	s.answer(tenant, onSecrets.accepted()).OK()
	s.awaitClaims(tenant)
	view := s.view("*")
	before := follow(view, allSecrets)

	s.answer(tenant, onSecrets.rejected()).OK()
	between := follow(view, allSecrets)
	if len(between.names) > 0 {
		t.Fatalf("a withdrawn claim still shows %d objects", len(between.names))
	}
	s.answer(tenant, onSecrets.accepted()).OK()
	s.awaitClaims(tenant)
	names = append(names, tenant.Post(secrets, secret("name: last")).OK().Field(name))
	before.await(names...)
	between.await(names...)
}

func TestHistoryShowsNothingOfAWithdrawnClaim(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant, other := s.consumer(onSecrets.accepted()), s.consumer(onSecrets.accepted())
	m := follow(s.view("*"), allSecrets)
	tenant.Post(secrets, secret("name: a")).OK()
	then := tenant.Patch(secrets+"/a", "{stringData: {password: new}}").OK().Field(revision)
	s.answer(tenant, onSecrets.rejected()).OK()
	s.awaitClaims(tenant)
	other.Post(secrets, secret("name: last")).OK()

	s.view("*").Get(allSecrets+"?resourceVersionMatch=Exact&resourceVersion="+then).Has(kit.Names, "")
	m.reconnect()
	for event := m.step(); event.Field(name) != "last"; event = m.step() {
		if event.Type != "DELETED" || event.Field(".data") != "" {
			t.Errorf("the past shows %v", event)
		}
	}
}

func TestAWatchEndsWithItsExport(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer(onSecrets.accepted())
	view := s.view("*")
	mirrors := []*mirror{follow(view, allGadgets), follow(view, allSecrets), follow(view, kit.Bindings)}
	s.Delete(export).OK()
	tenant.Post(kit.Gadgets, kit.Gadget("name: late")).OK()
	tenant.Post(secrets, secret("name: late")).OK()
	for _, m := range mirrors {
		for _, event := range m.watch.Drain() {
			if event.Field(name) == "late" {
				t.Errorf("after the export's deletion the watch gave %v", event)
			}
		}
	}
	view.Get(allSecrets).Want(http.StatusForbidden)
}

func TestWhatIsLeftOfAnObjectSuitsEveryFormOfWatch(t *testing.T) {
	t.Parallel()
	owner := newService(t)
	onGadgets := claimOn("example.io", "gadgets", every).of(owner.identity)
	s, tenant := newClaimant(t, onGadgets, onSecrets), owner.consumer()
	s.bindIn(tenant, onGadgets.accepted(), onSecrets.accepted())
	tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	from := tenant.Post(secrets, secret("name: a")).OK().Field(revision)
	view := s.view("*")
	open := func(as string) *kit.Watch {
		return view.With("Accept", "application/json"+as).Watch(allGadgets + "?watch=1&resourceVersion=" + from)
	}
	plain, table, metadata := open(""), open(";as=Table;g=meta.k8s.io;v=v1"), open(";as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
	config := rest.CopyConfig(view.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	typed, err := corev1client.NewForConfigOrDie(config).Secrets("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: from})
	kit.Must(t, err)
	defer typed.Stop()

	s.answer(tenant).OK()
	plain.Want("DELETED", "a").Has(".apiVersion", "example.io/v1").Has(".kind", "Gadget").Has(".spec", "")
	table.Want("DELETED", "").Has(".rows[0].cells[0,1]", tenant.Path+" a")
	metadata.Want("DELETED", "a").Has(clusterOf, tenant.ID)
	event := <-typed.ResultChan()
	if left, ok := event.Object.(*corev1.Secret); !ok || event.Type != "DELETED" || left.Name != "a" || left.Data != nil {
		t.Errorf("the typed watch gave %v", event)
	}
}

func TestObjectsLeaveAWatchWhenTheExportDropsItsClaim(t *testing.T) {
	t.Parallel()
	s := newClaimant(t, onSecrets)
	tenant, idle := s.consumer(onSecrets.accepted()), newSpace(t)
	watch := s.view("*").Watch(allSecrets + "?watch=1&resourceVersion=" + tenant.Post(secrets, secret("name: a")).OK().Field(revision))
	idle.Patch(kit.LogicalCluster, `{metadata: {annotations: {core.kcp.io/inactive: "true"}}}`).OK() // which must not end it
	s.ask()
	watch.Want("DELETED", "a")
	s.view("*").Get(allSecrets).Want(http.StatusNotFound)
}
