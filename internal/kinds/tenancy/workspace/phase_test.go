package workspace

import (
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func names(pending []core.Hook) (all []string) {
	for _, name := range pending {
		all = append(all, string(name))
	}
	return all
}

// falseReasons lists the reasons of the false conditions.
func falseReasons(all conditions.Conditions) string {
	var reasons []string
	for _, condition := range all {
		if condition.Status == metav1.ConditionFalse {
			reasons = append(reasons, condition.Reason)
		}
	}
	slices.Sort(reasons)
	return strings.Join(reasons, " ")
}

// writes are what clients and jobs do to a LogicalCluster.
var writes = map[string]func(*core.LogicalCluster){
	"create":            func(*core.LogicalCluster) {},
	"touch":             func(*core.LogicalCluster) {},
	"initializer done":  func(lc *core.LogicalCluster) { lc.Status.Initializers = lc.Status.Initializers[1:] },
	"terminator done":   func(lc *core.LogicalCluster) { lc.Status.Terminators = nil },
	"add a terminator":  func(lc *core.LogicalCluster) { lc.Status.Terminators = []core.Hook{"late"} },
	"deactivate":        func(lc *core.LogicalCluster) { object.Annotate(lc, InactiveAnnotations[0], "true") },
	"activate":          func(lc *core.LogicalCluster) { object.Annotate(lc, InactiveAnnotations[0], "false") },
	"unavailable":       func(lc *core.LogicalCluster) { SetUnavailable(lc, "WorkspaceHealthy") },
	"available":         func(lc *core.LogicalCluster) { SetUnavailable(lc, "") },
	"add a finalizer":   func(lc *core.LogicalCluster) { object.AddFinalizer(lc, "example.io/keep") },
	"delete":            func(lc *core.LogicalCluster) { lc.DeletionTimestamp = new(metav1.Now()) },
	"remove finalizers": func(lc *core.LogicalCluster) { lc.Finalizers = nil },
	"contents are gone": func(lc *core.LogicalCluster) {
		lc.Status.Conditions.MarkTrue(ContentDeleted)
		object.RemoveFinalizer(lc, ContentFinalizer)
	},
}

func TestLifeCycle(t *testing.T) {
	type step struct {
		write   string
		phase   core.Phase
		effect  Effect
		reasons string
		// finalizers counts those that the LogicalCluster has afterwards.
		finalizers int
	}
	for name, c := range map[string]struct {
		spec  core.LogicalClusterSpec
		steps []step
	}{
		"with initializers and a terminator": {
			core.LogicalClusterSpec{Initializers: []core.Hook{"a", "b"}, Terminators: []core.Hook{"z"}},
			[]step{
				{"create", core.PhaseInitializing, NoEffect, "InitializerExists", 2},
				{"initializer done", core.PhaseInitializing, NoEffect, "InitializerExists", 2},
				{"initializer done", core.PhaseReady, MaintainBindings, "", 2},
				{"touch", core.PhaseReady, NoEffect, "", 2},
				{"delete", core.PhaseTerminating, NoEffect, "WaitingForTerminators", 2},
				{"remove finalizers", core.PhaseTerminating, NoEffect, "WaitingForTerminators", 2},
				{"terminator done", core.PhaseDeleting, DeleteContents, "SomeResourcesRemain", 1},
				{"add a terminator", core.PhaseDeleting, NoEffect, "SomeResourcesRemain", 1},
				{"contents are gone", core.PhaseDeleting, NoEffect, "", 0},
			},
		},
		"deleted while initializing": {core.LogicalClusterSpec{Initializers: []core.Hook{"a"}}, []step{
			{"create", core.PhaseInitializing, NoEffect, "InitializerExists", 1},
			{"delete", core.PhaseDeleting, DeleteContents, "InitializerExists SomeResourcesRemain", 1},
		}},
		"out of service": {steps: []step{
			{"create", core.PhaseReady, NoEffect, "", 1},
			{"unavailable", core.PhaseUnavailable, NoEffect, "", 1},
			{"deactivate", core.PhaseInactive, EndWatches, "", 1},
			{"touch", core.PhaseInactive, NoEffect, "", 1},
			{"activate", core.PhaseUnavailable, NoEffect, "", 1},
			{"available", core.PhaseReady, NoEffect, "", 1},
			{"deactivate", core.PhaseInactive, EndWatches, "", 1},
			{"delete", core.PhaseDeleting, DeleteContents, "SomeResourcesRemain", 1},
		}},
		"held by another's finalizer": {steps: []step{
			{"create", core.PhaseReady, NoEffect, "", 1},
			{"add a finalizer", core.PhaseReady, NoEffect, "", 2},
			{"delete", core.PhaseDeleting, DeleteContents, "SomeResourcesRemain", 2},
			{"contents are gone", core.PhaseDeleting, NoEffect, "SomeFinalizersRemain", 1},
		}},
	} {
		var old *core.LogicalCluster
		lc, ws := &core.LogicalCluster{Spec: c.spec}, &tenancy.Workspace{}
		for _, want := range c.steps {
			writes[want.write](lc)
			effect, err := Advance(old, lc, names)
			Mirror(ws, lc)
			got := step{want.write, ws.Status.Phase, effect, falseReasons(ws.Status.Conditions), len(lc.Finalizers)}
			if err != nil || got != want || lc.Labels[PhaseLabel] != string(want.phase) || ws.Labels[PhaseLabel] != string(want.phase) {
				t.Errorf("%s: got %+v with the labels %v, want %+v; %v", name, got, lc.Labels, want, err)
			}
			old = lc.DeepCopy()
		}
	}
}

func TestTheEndOfInitializationDropsItsLabelsAndTheOwnersGroups(t *testing.T) {
	lc := &core.LogicalCluster{Spec: core.LogicalClusterSpec{Initializers: []core.Hook{"a"}}}
	full := EncodeOwner(&core.UserInfo{Username: "ann", Groups: []string{"dev"}})
	object.Annotate(lc, OwnerAnnotation, full)
	if _, err := Advance(nil, lc, names); err != nil || len(lc.Labels) != 2 || lc.Annotations[OwnerAnnotation] != full {
		t.Fatalf("while initializing: %+v, %v", lc.ObjectMeta, err)
	}
	old := lc.DeepCopy()
	lc.Status.Initializers = nil
	if _, err := Advance(old, lc, names); err != nil || len(lc.Labels) != 1 || lc.Annotations[OwnerAnnotation] != `{"username":"ann"}` {
		t.Errorf("when ready: %+v, %v", lc.ObjectMeta, err)
	}
}

func TestAWorkspaceSaysOnceWhyItsBindingsAreLate(t *testing.T) {
	lc, ws := &core.LogicalCluster{Spec: core.LogicalClusterSpec{Initializers: []core.Hook{BindingsInitializer}}}, &tenancy.Workspace{}
	lc.Status.Conditions.MarkFalse(BindingsInitialized, "WaitingOnAPIBindings", conditions.SeverityInfo, "no such export")
	if _, err := Advance(nil, lc, names); err != nil {
		t.Fatal(err)
	}
	Mirror(ws, lc)
	Mirror(ws, lc)
	if got := ws.Status.Conditions.Get(Initialized).Message; got != "Initializers still exist: [system:apibindings]: no such export" {
		t.Errorf("the message is %q", got)
	}
}

func TestWhichConditionsTakeAWorkspaceOutOfService(t *testing.T) {
	for condition, want := range map[string]string{
		"WorkspaceHealthy": "WorkspaceHealthy", "Healthy": "", Scheduled: "", Initialized: "", ContentDeleted: "",
	} {
		ws := &tenancy.Workspace{}
		ws.Status.Conditions.MarkTrue("WorkspacePaid")
		ws.Status.Conditions.MarkFalse(condition, "Test", conditions.SeverityError, "")
		if got := UnavailableReason(ws); got != want {
			t.Errorf("with %s false, the reason is %q", condition, got)
		}
	}
}
