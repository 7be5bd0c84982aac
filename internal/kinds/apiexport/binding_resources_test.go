package apiexport

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func exported(plural string, shortNames ...string) (r exportedResource) {
	spec := &r.Outline.Spec
	spec.Group, spec.Names.Plural, spec.Names.ShortNames = "example.io", plural, shortNames
	spec.Names.Singular, spec.Names.Kind, spec.Names.ListKind = "one-"+plural, "Kind"+plural, "List"+plural
	return r
}

func dropped(r exportedResource) exportedResource {
	r.Dropped = true
	return r
}

func exporting(resources ...exportedResource) publishedExport {
	return publishedExport{Resources: resources}
}

// load reads a published export as if from the store.
func load(t *testing.T, published publishedExport) *loadedExport {
	value, err := json.Marshal(published)
	if err != nil {
		t.Fatal(err)
	}
	key := exportRef{strings.Repeat("a", 64), "provider", "shop"}.key()
	loaded, _, err := new(Source).loadExport(t.Context(), &kv.Entry{Key: key, Value: value})
	if err != nil {
		t.Fatal(err)
	}
	return loaded
}

func TestWhichResourcesABindingGets(t *testing.T) {
	widgets, gadgets := exported("widgets", "w"), exported("gadgets")
	withdrawn := exporting(widgets, gadgets)
	withdrawn.Withdrawn = true
	for name, c := range map[string]struct {
		export publishedExport
		// mine and others are what the binding, and another binding, serve already.
		mine, others            publishedExport
		deleting                bool
		bound, gained, conflict string
	}{
		"a new binding":       {export: exporting(widgets, gadgets), bound: "widgets gadgets", gained: "widgets gadgets"},
		"nothing has changed": {export: exporting(widgets), mine: exporting(widgets), bound: "widgets"},
		"the export has grown": {
			export: exporting(widgets, gadgets), mine: exporting(widgets), bound: "widgets gadgets", gained: "gadgets",
		},
		"only its holders keep a dropped resource": {
			export: exporting(dropped(widgets), dropped(gadgets)), mine: exporting(widgets), bound: "widgets",
		},
		"a deleted export gives nothing new": {export: withdrawn, mine: exporting(widgets), bound: "widgets"},
		"a deleted workspace takes nothing new": {
			export: exporting(widgets, gadgets), mine: exporting(widgets), deleting: true, bound: "widgets",
		},
		"another binding has one resource": {
			export: exporting(widgets, gadgets), others: exporting(widgets),
			bound: "gadgets", gained: "gadgets", conflict: `name "widgets"`,
		},
		"another binding has a short name": {export: exporting(widgets), others: exporting(exported("wheels", "w")), conflict: `name "w"`},
		"two of its own share a name": {
			export: exporting(widgets, exported("wheels", "w")), bound: "widgets", gained: "widgets", conflict: "wheels.example.io cannot",
		},
		"a bound resource stays when a new name conflicts": {
			export: exporting(widgets), mine: exporting(exported("widgets")), others: exporting(exported("wheels", "w")),
			bound: "widgets", conflict: `name "w"`,
		},
	} {
		workspace := &directory.Info{Owners: map[schema.GroupResource]directory.Owner{}}
		if c.deleting {
			workspace.Phase = core.PhaseDeleting
		}
		var served []*catalog.Entry
		for binding, published := range map[string]publishedExport{"mine": c.mine, "other": c.others} {
			for resource, entry := range load(t, published).entries {
				entry.Owner = directory.Owner{Binding: binding}
				workspace.Owners[resource] = entry.Owner
				served = append(served, entry)
			}
		}

		plan := planResources("mine", load(t, c.export), workspace, served)
		var bound, gained []string
		for _, one := range plan.bound {
			bound = append(bound, one.resource().Resource)
		}
		for _, one := range plan.gained {
			gained = append(gained, one.Resource)
		}
		conflicts := strings.Join(plan.conflicts, "; ")
		if strings.Join(bound, " ") != c.bound || strings.Join(gained, " ") != c.gained ||
			!strings.Contains(conflicts, c.conflict) || (conflicts == "") != (c.conflict == "") {
			t.Errorf("%s: bound %v, gained %v, conflicts %q", name, bound, gained, conflicts)
		}
	}
}

// failing lists the false conditions with their reasons.
func failing(status *apis.APIBindingStatus, types ...string) string {
	var all []string
	for _, name := range types {
		if !status.Conditions.IsTrue(name) {
			all = append(all, name+"="+status.Conditions.Get(name).Reason)
		}
	}
	return strings.Join(all, " ")
}

func TestConditionsThroughTheLifeOfABinding(t *testing.T) {
	const conflicting = "BindingUpToDate=NamingConflicts"
	all := func(reason string) string {
		return strings.ReplaceAll("APIExportValid=X BindingUpToDate=X InitialBindingCompleted=X Ready=X", "X", reason)
	}
	sound := publishingProblem("shop", &loadedExport{})
	binding := &apis.APIBinding{}
	for _, step := range []struct {
		event     string
		export    problem
		conflicts []string
		bound     bool
		failing   string
	}{
		{"there is no export", identityProblem("shop", nil), nil, false, all("APIExportNotFound")},
		{"it has no identity", identityProblem("shop", &apis.APIExport{}), nil, false, all("MissingIdentityHash")},
		{"it is not published", publishingProblem("shop", nil), nil, false, all("WaitingForEstablished")},
		{"a name is taken", sound, []string{"w"}, false, conflicting + " InitialBindingCompleted=NamingConflicts Ready=NamingConflicts"},
		{"the name is free", sound, nil, true, ""},
		{"a new resource conflicts", sound, []string{"g"}, true, conflicting},
		{
			"a schema is missing too", publishingProblem("shop", load(t, publishedExport{Problems: []string{"no schema"}})), []string{"g"},
			true, "APIExportValid=InternalError " + conflicting,
		},
		{
			"the export is deleted", publishingProblem("shop", load(t, publishedExport{Withdrawn: true})), nil,
			true, "APIExportValid=APIExportNotFound BindingUpToDate=APIExportNotFound",
		},
		{"it is made again", sound, nil, true, ""},
	} {
		status := &binding.Status
		reportConditions(status, step.export, step.conflicts)
		got := failing(status, exportValid, bindingUpToDate, InitialBindingCompleted, ready)
		if got != step.failing || (status.Phase == apis.PhaseBound) != step.bound || hasConflict(binding) != (step.conflicts != nil) {
			t.Errorf("%s: the phase is %s, with %q", step.event, status.Phase, got)
		}
	}
}
