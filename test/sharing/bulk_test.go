package sharing

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// wantAsInEachConsumer compares a list across consumers, which judges whole pages, with the lists that ask each one's live binding.
func wantAsInEachConsumer(s service, collection, options string, consumers []space) (count int) {
	s.T.Helper()
	var want []string
	for _, tenant := range consumers {
		if own := s.view(tenant.ID).Get(collection + options); own.Code != http.StatusForbidden {
			want = append(want, strings.Fields(own.OK().Field(".items[*]"+uid))...)
		}
	}
	wantSet(s.T.(*testing.T), s.view("*").Get(collection+options).OK().Field(".items[*]"+uid), want...)
	return len(want)
}

func presentRevision(s service) string {
	return "?resourceVersionMatch=Exact&resourceVersion=" + s.Get(secrets).OK().Field(".metadata.resourceVersion")
}

func TestClaimsAcrossConsumersAreThoseOfEach(t *testing.T) {
	t.Parallel()
	s, rival := newService(t, onSecrets), newService(t, onSecrets)
	consumers := []space{rival.consumer(onSecrets.accepted())}
	answers := []string{
		onSecrets.accepted(), onSecrets.accepted(), onSecrets.rejected(), onSecrets.within("matchLabels: {shared: always}"),
		claimOn("", "secrets", "list").accepted(), claimOn("", "secrets", "watch").accepted(),
	}
	for _, answer := range answers {
		consumers = append(consumers, s.consumer(answer))
	}
	for _, tenant := range consumers {
		tenant.Post(secrets, secret("name: private")).OK()
		tenant.Post(secrets, secret("name: shared, labels: {shared: always}")).OK()
	}
	if count := wantAsInEachConsumer(s, allSecrets, "", consumers); count != 7 {
		t.Errorf("the provider sees %d Secrets, want 7", count)
	}
	before := presentRevision(s)
	for i, tenant := range consumers[1:] {
		s.answer(tenant, answers[(i+4)%len(answers)]).OK()
		s.awaitClaims(tenant)
		wantAsInEachConsumer(s, allSecrets, "", consumers)
		wantAsInEachConsumer(s, allSecrets, before, consumers)
	}
}

func TestBoundObjectsAcrossConsumersAreThoseOfEach(t *testing.T) {
	t.Parallel()
	old := newService(t)
	successor := old.twin("first.gadgets.example.io")
	staying, unbinding, moving := old.consumer(), old.consumer(), old.consumer()
	consumers := []space{staying, unbinding, moving, successor.consumer()}
	for _, tenant := range consumers {
		tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	}
	// The job that gives these their new tag takes several runs.
	for i := range 600 {
		moving.Post(kit.Gadgets, kit.Gadget(fmt.Sprint("name: g", i))).OK()
	}
	if count := wantAsInEachConsumer(old, allGadgets, "", consumers); count != 603 {
		t.Errorf("the provider sees %d Gadgets, want 603", count)
	}
	before := presentRevision(old)
	wantOnlyStaying := func() {
		t.Helper()
		for _, options := range []string{presentRevision(old), before, ""} {
			if count := wantAsInEachConsumer(old, allGadgets, options, consumers); count != 1 {
				t.Errorf("with %q the provider sees %d Gadgets, want 1", options, count)
			}
		}
	}
	unbinding.Delete(binding).OK()
	unbinding.AwaitCode(binding, http.StatusNotFound)
	moving.Post(kit.Bindings, successor.binding()).OK()
	moving.Delete(binding).OK()
	wantOnlyStaying()
	kit.Eventually(t, func() error {
		if names := strings.Fields(successor.view("*").Get(allGadgets).OK().Field(kit.Names)); len(names) != 602 {
			return fmt.Errorf("the successor sees %d Gadgets", len(names))
		}
		return nil
	})
	wantOnlyStaying()
}
