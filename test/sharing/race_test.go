package sharing

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// listing is the resourceVersions of the objects in a list, by UID.
type listing map[string]string

// listInPages starts over when it is told to. A limit of 0 is none.
func listInPages(view *kit.Client, limit int) (objects listing, resourceVersion string) {
	view.T.Helper()
	objects = listing{}
	for next := ""; ; {
		answer := view.Get(fmt.Sprintf("%s?limit=%d&continue=%s", allSecrets, limit, next))
		if answer.Code == http.StatusGone {
			return listInPages(view, limit)
		}
		var page metav1.PartialObjectMetadataList
		answer.OK().Into(&page)
		for _, item := range page.Items {
			objects[string(item.UID)] = item.ResourceVersion
		}
		next = page.Continue
		if next == "" {
			return objects, page.ResourceVersion
		}
	}
}

// take applies events until the object of that name comes. Only ADDED may be about an object that is not held.
func (l listing) take(t *testing.T, watch *kit.Watch, last string) (events int) {
	t.Helper()
	for ; ; events++ {
		event := watch.Next()
		if event == nil || event.Type == "ERROR" {
			t.Fatalf("the watch gave %v", event)
		}
		if event.Type == "BOOKMARK" {
			continue
		}
		var object metav1.PartialObjectMetadata
		event.Into(&object)
		if _, held := l[string(object.UID)]; held == (event.Type == "ADDED") {
			t.Fatalf("the client holds the object: %t, and gets %v", held, event)
		}
		l[string(object.UID)] = object.ResourceVersion
		if event.Type == "DELETED" {
			delete(l, string(object.UID))
		}
		if object.Name == last {
			return events
		}
	}
}

func TestAListAndItsWatchAddUpWhileClaimsChange(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	witness, view := s.consumer(onSecrets.accepted()), s.view("*")
	red, blue := onSecrets.within("matchLabels: {team: red}"), onSecrets.within("matchLabels: {team: blue}")
	answers := []string{onSecrets.accepted(), onSecrets.rejected(), red, blue, claimOn("", "secrets", "get").accepted()}
	const objects, moves = 12, 50
	write := func(tenant space, random *rand.Rand, i int) {
		apply(tenant.Client, fmt.Sprint(secrets, "/s", i),
			secret(fmt.Sprintf("name: s%d, labels: {team: %s, n: n%d}", i, []string{"red", "blue"}[random.IntN(2)], random.Int()))).OK()
	}

	var changing sync.WaitGroup
	tenants := []space{s.consumer(), s.consumer()}
	for i, tenant := range tenants {
		for j := range objects {
			write(tenant, rand.New(rand.NewPCG(uint64(j), 0)), j)
		}
		for j, move := range []func(*rand.Rand){
			func(random *rand.Rand) { s.answer(tenant, answers[random.IntN(len(answers))]).OK() },
			func(random *rand.Rand) {
				write(tenant, random, random.IntN(objects))
				if random.IntN(4) == 0 {
					tenant.Delete(fmt.Sprint(secrets, "/s", random.IntN(objects)))
				}
			},
		} {
			changing.Go(func() {
				for n, random := 0, rand.New(rand.NewPCG(uint64(i), uint64(j))); n < moves; n++ {
					move(random)
				}
			})
		}
	}
	watches := map[*kit.Watch]listing{}
	for i := range 12 {
		held, from := listInPages(view, i%2*8)
		watches[view.Watch(allSecrets+"?watch=1&resourceVersion="+from)] = held
		if i%3 == 0 {
			watches[view.Watch(allSecrets+streaming)] = listing{}
		}
	}
	changing.Wait()
	for _, tenant := range tenants {
		s.answer(tenant, red).OK()
		s.awaitClaims(tenant)
	}

	// The announcements may go on after the claims have been applied, so the list is the one at the last event.
	end := witness.Post(secrets, secret("name: last")).OK().Field(revision)
	var list metav1.PartialObjectMetadataList
	view.Get(allSecrets + "?resourceVersionMatch=Exact&resourceVersion=" + end).OK().Into(&list)
	want, events := listing{}, 0
	for _, item := range list.Items {
		want[string(item.UID)] = item.ResourceVersion
	}
	for watch, held := range watches {
		events += held.take(t, watch, "last")
		if !maps.Equal(held, want) {
			t.Errorf("a list and its watch add up to\n%v\nand the next list is\n%v", held, want)
		}
	}
	if events == 0 {
		t.Error("no watch has met a change")
	}
}
