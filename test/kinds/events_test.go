package kinds

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	coreEvents  = "/api/v1/namespaces/default/events"
	groupEvents = "/apis/events.k8s.io/v1/namespaces/default/events"
)

func TestBothGroupsWatchTheSameEvents(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	watch := ws.Watch(groupEvents + "?watch=1&fieldSelector=reason%3DTested")
	ws.Post(coreEvents, `{metadata: {name: other}}`).OK()
	version := ws.Post(coreEvents, `{metadata: {name: a}, reason: Tested, message: hello}`).OK().Field(".metadata.resourceVersion")
	watch.Want("ADDED", "a").Has(".apiVersion", "events.k8s.io/v1").Has(".note", "hello").Has(".metadata.annotations",
		`{"kcp.io/cluster":"`+ws.ID+`"}`)
	ws.Patch(coreEvents+"/a", `{message: hello}`).Has(".metadata.resourceVersion", version)
	ws.Delete(groupEvents + "/a").OK()
	watch.Want("DELETED", "a")
}

func TestAPolicyForOneGroupOfEventsSeesTheOther(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: polite}, spec: {
		matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [events]}]},
		validations: [{expression: "object.message != 'rude'", message: be polite}]}}`).OK()
	ws.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: polite},
		spec: {policyName: polite, validationActions: [Deny]}}`).OK()
	const event = `{metadata: {name: a}, eventTime: "2020-01-01T00:00:00.000000Z", reportingController: a, reportingInstance: a,
    action: A, reason: A, type: Normal, note: %s}`
	ws.Post(groupEvents, fmt.Sprintf(event, "rude")).Want(http.StatusUnprocessableEntity, "be polite")
	ws.Post(groupEvents, fmt.Sprintf(event, "kind")).OK()
}

func TestEventsExpireAfterTheirLastChange(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	server := startOpenServer(t, "--event-ttl", ttl.String())
	ws, neighbour := spaceOn(t, server.Server), spaceOn(t, server.Server)
	ws.Post(coreEvents, `{metadata: {name: busy}}`).OK()
	created := time.Now()
	neighbour.Post(coreEvents, `{metadata: {name: quiet, finalizers: [example.io/hold]}}`).OK()

	count := 0
	kit.Eventually(t, func() error {
		count++
		ws.Patch(coreEvents+"/busy", fmt.Sprintf(`{count: %d}`, count)).OK()
		if response := neighbour.Get(coreEvents + "/quiet"); response.Code != http.StatusNotFound {
			return fmt.Errorf("it has not expired: %s", response)
		}
		return nil
	})
	if age := time.Since(created); age < ttl-time.Millisecond {
		t.Errorf("an event expired after %s", age)
	}
	ws.Get(groupEvents + "/busy").OK()
	ws.AwaitCode(groupEvents+"/busy", http.StatusNotFound)
	server.awaitNoKeys("event")
}

func TestTheLastEventTakesTheJobWithIt(t *testing.T) {
	t.Parallel()
	server := startOpenServer(t)
	ws := spaceOn(t, server.Server)
	ws.Post(coreEvents, `{metadata: {name: a}}`).OK()
	ws.Post(coreEvents, `{metadata: {name: b}}`).OK()
	ws.Patch(coreEvents+"/a", `{count: 2}`).OK()
	if keys := server.keys("event"); len(keys) != 5 {
		t.Errorf("want two events, their index keys and one job, got %q", keys)
	}
	ws.In("root").Delete(kit.Workspaces + "/" + strings.TrimPrefix(ws.Path, "root:")).OK()
	ws.In("root").Delete("/deleted-workspaces?name=" + strings.TrimPrefix(ws.Path, "root:")).OK()
	server.awaitNoKeys("event")
}

func TestEventsExpireAfterARestart(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	server.Admin.Post(coreEvents, `{metadata: {name: a}}`).OK()
	server.Kill()
	server.Restart("--event-ttl", "1ms")
	server.Admin.AwaitCode(coreEvents+"/a", http.StatusNotFound)

	refusal, err := kit.Coppice(t, "start", "--root-directory", t.TempDir(), "--secure-port", "0", "--event-ttl", "0").CombinedOutput()
	kit.Contains(t, string(refusal), "--event-ttl must be positive")
	if err == nil {
		t.Error("the server accepted a TTL of zero")
	}
}
