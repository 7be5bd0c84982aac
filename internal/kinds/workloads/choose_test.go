package workloads

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
)

func TestChoose(t *testing.T) {
	target := func(name string, spec workload.SyncTargetSpec) *workload.SyncTarget {
		made := &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
		setConditions(made, time.Now(), time.Minute)
		return made
	}
	past := &metav1.Time{Time: time.Unix(1, 0)}
	east, west := target("east", workload.SyncTargetSpec{Unschedulable: true}), target("west", workload.SyncTargetSpec{})
	drained := target("east", workload.SyncTargetSpec{EvictAfter: past})
	forced := target("east", workload.SyncTargetSpec{EvictAfter: past, EvictVolumes: true})
	type targets = []*workload.SyncTarget
	both := []offer{{members: targets{east, west}, eligible: targets{west}}}
	onlyWest, none := []offer{{members: targets{west}, eligible: targets{west}}}, []offer{{members: targets{east}}}

	for name, test := range map[string]struct {
		situation
		target, reason string
	}{
		"new":                        {situation{offers: both}, "west", ""},
		"new, with no room":          {situation{offers: none}, "", assignment.Unschedulable},
		"cordoned or silent":         {situation{present: east, offers: both}, "east", ""},
		"the location has gone":      {situation{present: east, offers: []offer{{invalid: true}}}, "east", ""},
		"another location":           {situation{present: east, offers: onlyWest}, "west", ""},
		"no longer selected":         {situation{present: east}, "", ""},
		"the same, with volumes":     {situation{present: east, hasVolumes: true}, "east", assignment.HasVolumes},
		"the tenant gives those up":  {situation{present: east, hasVolumes: true, allowsLoss: true}, "", ""},
		"drained":                    {situation{present: drained, offers: both}, "west", ""},
		"drained, with no room":      {situation{present: drained, offers: none}, "east", assignment.NoValidTarget},
		"drained, with volumes":      {situation{present: drained, offers: both, hasVolumes: true}, "east", assignment.HasVolumes},
		"drained by force":           {situation{present: forced, offers: both, hasVolumes: true}, "west", ""},
		"by force, but with no room": {situation{present: forced, offers: none, hasVolumes: true}, "east", assignment.NoValidTarget},
	} {
		if got := choose(test.situation); got.target != test.target || got.reason != test.reason {
			t.Errorf("%s: got %+v, want %q for the reason %q", name, got, test.target, test.reason)
		}
	}
}

func TestWorkspacesSpreadOverTheTargets(t *testing.T) {
	var all []*workload.SyncTarget
	for _, name := range []string{"a", "b", "c"} {
		all = append(all, &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	chosen := map[string]int{}
	for i := range 900 {
		chosen[choose(situation{workspace: logicalcluster.ID(fmt.Sprint(i)), offers: []offer{{eligible: all}}}).target]++
	}
	if min(chosen["a"], chosen["b"], chosen["c"]) < 250 {
		t.Errorf("the spread is %v", chosen)
	}
}
