package crossshard

import (
	"cmp"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Each line of a scenario is a command, and after the arrow what must come of it. The parent's shard can "send" a numbered request,
// the child's can "handle" it, and the parent's can "receive" the response, at any time and any number of times.
var scenarios = map[string]string{
	"created and deleted": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		send 2    -> nothing
		handle 2  -> nothing
		delete    -> sync
		send 3    -> delete
		handle 3  -> delete
		receive 3 -> Deleting finalizer
		cluster-gone
		send 4    -> delete
		handle 4  -> nothing
		receive 4 -> Deleting release-path`,
	"a lost response": `
		send 1    -> template
		handle 1  -> create
		send 2    -> template
		handle 2  -> nothing
		receive 2 -> Ready finalizer
		handle 1  -> nothing`,
	"a deletion overtakes the creation": `
		send 1    -> template
		delete    -> sync
		send 2    -> template delete
		handle 2  -> nothing tombstone
		handle 1  -> nothing
		receive 1 -> Scheduling finalizer
		receive 2 -> Scheduling release-path`,
	"a deletion crosses the response to the creation": `
		send 1    -> template
		handle 1  -> create
		delete    -> sync
		receive 1 -> Scheduling finalizer
		send 2    -> template delete
		handle 2  -> delete tombstone
		cluster-gone
		handle 1  -> nothing`,
	"a late response is ignored": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		send 2    -> nothing
		handle 2  -> nothing
		fail      -> sync
		send 3    -> unavailable
		handle 3  -> update
		receive 3 -> Unavailable finalizer
		receive 2 -> Unavailable finalizer
		handle 3  -> nothing
		recover   -> sync
		send 4    -> nothing
		handle 4  -> update
		receive 4 -> Ready finalizer`,
	"a late request is put right by the next": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		fail      -> sync
		send 2    -> unavailable
		recover   -> sync
		handle 2  -> update
		receive 2 -> Ready finalizer
		send 3    -> nothing
		handle 3  -> update
		receive 3 -> Ready finalizer`,
	"another finalizer holds the deletion": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		hold      -> quiet
		delete    -> quiet
		send 2    -> nothing
		let-go    -> sync
		send 3    -> delete`,
	"the parent moves to another tenant": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		new-tenant
		send 2    -> nothing
		handle 2  -> update
		handle 2  -> nothing`,
	"the child's shard cannot take it at first": `
		send 1    -> template
		block 1
		receive 1 -> Scheduling finalizer
		send 2    -> template
		handle 2  -> create
		receive 2 -> Ready finalizer`,
	"the child's shard loses its data, and is restored": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		cluster-gone
		send 2    -> nothing
		handle 2  -> nothing
		receive 2 -> Unavailable release-path
		cluster-back
		send 3    -> nothing
		handle 3  -> nothing
		receive 3 -> Ready finalizer restore-path`,
	"the id belongs to another Workspace": `
		send 1    -> template
		handle 1  -> create
		receive 1 -> Ready finalizer
		other-owner
		delete    -> sync
		send 2    -> delete
		handle 2  -> nothing
		receive 2 -> Ready release-path`,
	"the parent forgets its child, and remembers": `
		send 1    -> template
		handle 1  -> create
		known     -> nothing
		unknown   -> orphan release-path
		unknown   -> orphan
		known     -> restore-path`,
}

// twoShards keeps in memory what the two sides would store.
type twoShards struct {
	t         *testing.T
	parent    directory.Info
	ws        *tenancy.Workspace
	lc, lost  *core.LogicalCluster
	tombstone bool
	revision  int
	calls     map[string]*call
}

type call struct {
	request  syncRequest
	askedAt  string
	response syncResponse
}

// words lists the names whose values are true.
type words []string

func (w words) add(name string, holds bool) words {
	if holds {
		return append(w, name)
	}
	return w
}

func (w words) path(change pathChange) words {
	return w.add("release-path", change == releasePath).add("restore-path", change == restorePath)
}

var clientWrites = map[string]func(*tenancy.Workspace){
	"delete": func(ws *tenancy.Workspace) { ws.DeletionTimestamp = new(metav1.Now()) },
	"hold":   func(ws *tenancy.Workspace) { object.AddFinalizer(ws, "example.io/keep") },
	"let-go": func(ws *tenancy.Workspace) { object.RemoveFinalizer(ws, "example.io/keep") },
	"fail": func(ws *tenancy.Workspace) {
		ws.Status.Conditions.MarkFalse("WorkspacePaid", "Overdue", conditions.SeverityError, "")
	},
	"recover": func(ws *tenancy.Workspace) { ws.Status.Conditions.MarkTrue("WorkspacePaid") },
}

func (s *twoShards) run(command, number string) (said words) {
	old, c := s.ws.DeepCopy(), s.calls[number]
	switch command {
	case "send":
		request := nextRequest(&s.parent, s.ws)
		s.calls[number] = &call{request: request, askedAt: s.ws.ResourceVersion}
		said = said.add("template", request.Template != nil).add("delete", request.Delete).add("unavailable", request.Unavailable != "")
	case "handle":
		said = s.handle(c)
	case "block":
		c.response = respond(c.request, s.lc, "its type is missing")
	case "receive":
		change := applyResponse(s.ws, c.askedAt, c.response)
		said = words{string(s.ws.Status.Phase)}.add("finalizer", len(s.ws.Finalizers) > 0).path(change)
	case "known", "unknown":
		change := applyRecognition(s.lc, command == "known")
		said = said.add("orphan", s.lc.Labels[orphanLabel] != "").path(change)
	case "cluster-gone", "cluster-back":
		s.lc, s.lost = s.lost, s.lc
	case "other-owner":
		s.lc.Spec.Owner.UID = "another"
	case "new-tenant":
		s.parent.Tenant = "another"
	default:
		clientWrites[command](s.ws)
		said = said.add("sync", needsSync(old, s.ws)).add("quiet", !needsSync(old, s.ws))
	}
	if !equality.Semantic.DeepEqual(old, s.ws) {
		s.revision++
		s.ws.ResourceVersion = strconv.Itoa(s.revision)
	}
	return said
}

func (s *twoShards) handle(c *call) words {
	old := s.lc.DeepCopy()
	decided := decide(c.request, s.lc, s.tombstone)
	s.tombstone = s.tombstone || c.request.needsTombstone()
	if decided == createCluster {
		s.lc = &core.LogicalCluster{Spec: core.LogicalClusterSpec{Owner: new(c.request.Owner), CreatedBy: &core.UserInfo{Username: "ann"}}}
		object.Annotate(s.lc, core.PathAnnotation, string(c.request.Template.Path))
		workspace.InheritTenant(s.lc, c.request.Template.Tenant)
	}
	if decided == deleteCluster {
		s.lc.DeletionTimestamp = new(metav1.Now())
	}
	if decided != doNothing {
		if _, err := workspace.Advance(old, s.lc, nil); err != nil {
			s.t.Fatal(err)
		}
	}
	c.response = respond(c.request, s.lc.DeepCopy(), "")
	name := map[action]string{doNothing: "nothing", createCluster: "create", updateCluster: "update", deleteCluster: "delete"}[decided]
	return words{name}.add("tombstone", c.request.needsTombstone())
}

func TestScenarios(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			s := &twoShards{
				t: t, parent: directory.Info{ID: "parent", Path: "root:org", Tenant: "parent"}, calls: map[string]*call{},
				ws: &tenancy.Workspace{
					ObjectMeta: metav1.ObjectMeta{Name: "team", UID: "first", Finalizers: []string{workspace.Finalizer}},
				},
			}
			workspace.ReportUnscheduled(s.ws, "WaitingForShard", conditions.SeverityInfo, "")
			for i, line := range strings.Split(strings.TrimSpace(scenario), "\n") {
				step, want, _ := strings.Cut(line, "-> ")
				command, number, _ := strings.Cut(strings.TrimSpace(step), " ")
				got := strings.Join(s.run(command, number), " ")
				if cmp.Or(got, "nothing") != cmp.Or(want, "nothing") {
					t.Fatalf("line %d, %s %s: got %q, want %q", i+1, command, number, got, want)
				}
			}
		})
	}
}

func TestAnAnnouncementShowsARestore(t *testing.T) {
	for name, c := range map[string]struct {
		last   reply
		heard  announcement
		inStep bool
	}{
		"the first ever":             {reply{}, announcement{Next: "a"}, false},
		"the next in line":           {reply{To: "a"}, announcement{Last: "a", Next: "b"}, true},
		"repeated, when in step":     {reply{To: "b", InStep: true}, announcement{Last: "a", Next: "b"}, true},
		"repeated, after a restore":  {reply{To: "b"}, announcement{Last: "a", Next: "b"}, false},
		"the sender has gone back":   {reply{To: "b", InStep: true}, announcement{Last: "a", Next: "c"}, false},
		"the receiver has gone back": {reply{To: "a", InStep: true}, announcement{Last: "b", Next: "c"}, false},
		"without tokens":             {reply{InStep: true}, announcement{}, false},
	} {
		if got := answer(c.last, c.heard); got != (reply{To: c.heard.Next, InStep: c.inStep}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
