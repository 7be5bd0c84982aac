package assignment

import "testing"

func TestAMoveKeepsTheCopiesThatServe(t *testing.T) {
	moving := Assignment{Target: "b", Previous: "a", Handover: "1"}
	for name, test := range map[string]struct {
		from Assignment
		to   string
		want Assignment
	}{
		"first":              {Assignment{}, "a", Assignment{Target: "a"}},
		"the same":           {moving, "b", moving},
		"to another":         {Assignment{Target: "a"}, "b", Assignment{Target: "b", Previous: "a", Handover: "2"}},
		"back":               {moving, "a", Assignment{Target: "a", Leaving: []string{"b"}}},
		"on to a third":      {moving, "c", Assignment{Target: "c", Previous: "a", Handover: "2", Leaving: []string{"b"}}},
		"to none":            {moving, "", Assignment{Leaving: []string{"b", "a"}}},
		"to one that leaves": {Assignment{Leaving: []string{"a", "b"}}, "a", Assignment{Target: "a", Leaving: []string{"b"}}},
	} {
		if test.from.MoveTo(test.to, "2"); test.from.String() != test.want.String() {
			t.Errorf("%s: got %s, want %s", name, test.from, test.want)
		}
	}
}

func TestThePreviousTargetTakesOverFromADeletedOne(t *testing.T) {
	a := Assignment{Target: "b", Previous: "a", Handover: "1", Leaving: []string{"c"}}
	a.Forget("b")
	a.Forget("c")
	if want := (Assignment{Target: "a"}); a.String() != want.String() {
		t.Errorf("got %s, want %s", a, want)
	}
}
