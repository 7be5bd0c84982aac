package gc

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

func TestStateOfAnOwner(t *testing.T) {
	deleted, foreground := new(metav1.Now()), []string{metav1.FinalizerDeleteDependents}
	for name, c := range map[string]struct {
		named metav1.ObjectMeta
		want  ownerState
	}{
		"alive":                          {metav1.ObjectMeta{UID: "a"}, present},
		"replaced under its name":        {metav1.ObjectMeta{UID: "b"}, absent},
		"has the finalizer, and is live": {metav1.ObjectMeta{UID: "a", Finalizers: foreground}, present},
		"in foreground deletion":         {metav1.ObjectMeta{UID: "a", DeletionTimestamp: deleted, Finalizers: foreground}, waiting},
		"held by another finalizer":      {metav1.ObjectMeta{UID: "a", DeletionTimestamp: deleted, Finalizers: []string{"x/y"}}, present},
	} {
		if got := stateOf(metav1.OwnerReference{UID: "a"}, &c.named); got != c.want {
			t.Errorf("%s: state %d, want %d", name, got, c.want)
		}
	}
}

func TestVerdictOnADependent(t *testing.T) {
	// The owners have the UIDs 0, 1 and so on.
	for name, c := range map[string]struct {
		owners  []ownerState
		deleted string
		spared  bool
		want    verdict
		kept    string
	}{
		"no owners":                      {want: leaveAlone},
		"a live owner":                   {owners: []ownerState{present}, want: leaveAlone, kept: "0"},
		"its only owner is gone":         {owners: []ownerState{absent}, want: deleteInBackground},
		"one of two owners is gone":      {owners: []ownerState{absent, present}, want: dropReferences, kept: "1"},
		"its owner waits":                {owners: []ownerState{waiting}, want: deleteInForeground},
		"one waits, and one is gone":     {owners: []ownerState{absent, waiting}, want: deleteInForeground},
		"one waits, and one lives":       {owners: []ownerState{present, waiting}, want: dropReferences, kept: "0"},
		"the owner's kind is not served": {owners: []ownerState{unserved}, want: leaveAlone, kept: "0"},
		"the owner went before its kind": {owners: []ownerState{unserved}, deleted: hashOf("0"), want: deleteInBackground},
		"another owner went before it": {
			owners: []ownerState{unserved, unserved}, deleted: hashOf("1"), want: dropReferences, kept: "0",
		},
		"the owner cannot be looked up":    {owners: []ownerState{unreachable}, deleted: hashOf("0"), want: leaveAlone, kept: "0"},
		"spared, and its owner is gone":    {owners: []ownerState{absent}, spared: true, want: dropReferences},
		"spared, and its owner would wait": {owners: []ownerState{waiting}, spared: true, want: dropReferences},
	} {
		references := make([]metav1.OwnerReference, len(c.owners))
		for i := range references {
			references[i].UID = types.UID(strconv.Itoa(i))
		}
		got, kept := judge(references, c.owners, c.deleted, c.spared)
		var uids strings.Builder
		for _, reference := range kept {
			uids.WriteString(string(reference.UID))
		}
		if got != c.want || uids.String() != c.kept {
			t.Errorf("%s: verdict %d keeping %q, want %d keeping %q", name, got, &uids, c.want, c.kept)
		}
	}
}

func ownedBy(uid string, blocking bool) metav1.OwnerReference {
	return metav1.OwnerReference{UID: types.UID(uid), BlockOwnerDeletion: &blocking}
}

func TestCyclesOfWaitingOwners(t *testing.T) {
	type graph = map[types.UID][]metav1.OwnerReference
	long := graph{"a": {ownedBy("0", true)}}
	for i := range maxAncestors {
		long[types.UID(strconv.Itoa(i))] = []metav1.OwnerReference{ownedBy(strconv.Itoa(i+1), true)}
	}
	// The object "self" has a blocking reference to "a". Each graph has the waiting owners' references.
	for name, c := range map[string]struct {
		waiting graph
		want    bool
	}{
		"the owner is not waiting":   {graph{}, false},
		"two own each other":         {graph{"a": {ownedBy("self", true)}}, true},
		"three in a ring":            {graph{"a": {ownedBy("x", true), ownedBy("b", true)}, "b": {ownedBy("self", true)}}, true},
		"a ring that does not block": {graph{"a": {ownedBy("self", false)}}, false},
		"a ring among the owners":    {graph{"a": {ownedBy("b", true)}, "b": {ownedBy("a", true)}}, false},
		"a line too long to look at": {long, true},
	} {
		got, err := closesCycle("self", object.Ref{}, ownedBy("a", true),
			func(_ object.Ref, reference metav1.OwnerReference) (object.Ref, []metav1.OwnerReference, error) {
				return object.Ref{}, c.waiting[reference.UID], nil
			})
		if err != nil || got != c.want {
			t.Errorf("%s: %t, %v", name, got, err)
		}
	}
}

func TestContentsGoInRoundsOfOneObjectForEachResource(t *testing.T) {
	maps, secrets := object.BuiltIn("", "configmaps"), object.BuiltIn("", "secrets")
	ref := func(resource object.Resource, name string) object.Ref { return resource.Ref("root", "default", name) }
	live, held := &metav1.ObjectMeta{}, &metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now()), Finalizers: []string{"example.io/keep"}}

	found := newFindings(nil)
	due := found.note(ref(maps, "a"), live, nil, 0)
	due = found.note(ref(maps, "held"), held, nil, due)
	found.note(ref(maps, "b"), live, nil, due)
	due = found.note(ref(secrets, "sealed"), nil, errors.New("its key is missing"), 0)
	found.note(ref(secrets, "c"), live, nil, due)

	want := [][]object.Ref{{ref(maps, "a"), ref(secrets, "c")}, {ref(maps, "b")}}
	if !slices.EqualFunc(found.rounds, want, slices.Equal) {
		t.Errorf("rounds %v, want %v", found.rounds, want)
	}
	message := "Some resources are remaining: configmaps. has 1 resource instances, secrets. has 1 resource instances, such as " +
		ref(maps, "held").String() + ". Some content in the namespace has finalizers remaining: example.io/keep in 1 resource instances" +
		". Deletion failed: its key is missing"
	if got := found.held.Message("namespace"); got != message {
		t.Errorf("got  %s\nwant %s", got, message)
	}
}
