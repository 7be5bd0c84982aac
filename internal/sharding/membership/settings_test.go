package membership

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestDifferencesAreWhereAMemberFallsShortOfTheRoot(t *testing.T) {
	for name, test := range map[string]struct {
		own, root Settings
		want      []string
	}{
		"the same":                        {Settings{"a": "1"}, Settings{"a": "1"}, nil},
		"other values, in order":          {Settings{"b": "1", "a": "1"}, Settings{"a": "2", "b": "2"}, []string{"a", "b"}},
		"off only here":                   {Settings{"a": ""}, Settings{"a": "on"}, []string{"a"}},
		"on only here":                    {Settings{"a": "on"}, Settings{"a": ""}, nil},
		"left to the root shard":          {Settings{}, Settings{"a": "on"}, nil},
		"unknown to the root shard":       {Settings{"a": "on"}, Settings{"b": "on"}, nil},
		"a root shard that does not tell": {Settings{"a": "on"}, nil, nil},
	} {
		if got := test.own.Differences(test.root); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}

func TestOnlyANewDifferenceIsRefused(t *testing.T) {
	root := Settings{"a": "1", "b": "1"}
	for name, test := range map[string]struct {
		own, former Settings
		refused     string
	}{
		"a first start like the root":   {Settings{"a": "1", "b": "1"}, nil, ""},
		"a first start unlike the root": {Settings{"a": "2", "b": ""}, nil, "a,b"},
		"the root has changed since":    {Settings{"a": "2"}, Settings{"a": "2"}, ""},
		"following the root":            {Settings{"a": "1"}, Settings{"a": "2"}, ""},
		"leaving the root":              {Settings{"a": "2"}, Settings{"a": "1"}, "a"},
		"one old and one new":           {Settings{"a": "2", "b": "3"}, Settings{"a": "2", "b": "1"}, "b"},
		"off, as it was":                {Settings{"a": ""}, Settings{"a": ""}, ""},
		"off, and not recorded":         {Settings{"a": ""}, Settings{"b": "1"}, "a"},
	} {
		err := test.own.RequireLike(root, test.former)
		_, advised, _ := strings.Cut(fmt.Sprint(err), "--"+AllowDifferentFlag+"=")
		if advised != test.refused || (err == nil) != (test.refused == "") {
			t.Errorf("%s: got the error %v, want a refusal of %q", name, err, test.refused)
		}
	}
}

func TestContrastNamesBothValues(t *testing.T) {
	got := Settings{"a": "1"}.Contrast([]string{"a", "b"}, Settings{"b": "2"}, "there")
	if want := "a is 1 here, and off there; b is off here, and 2 there"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWithoutLeavesTheOriginal(t *testing.T) {
	all := Settings{"a": "1", "b": "2"}
	for names, want := range map[string]Settings{"": all, "a": {"b": "2"}, "c": all, "a *": {}} {
		if got := all.Without(strings.Fields(names)); !maps.Equal(got, want) || len(all) != 2 {
			t.Errorf("without %q: got %v, and the original is %v", names, got, all)
		}
	}
}
