package publish_test

import (
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func testBreakingChanges(s *scene) {
	offerWith := func(fields string) publish.Offer {
		s.install("Kite", kit.CRD("Kite", "Namespaced", fields))
		return s.offer("kites", resource("Kite"))
	}
	first := offerWith(`size: {type: string}`)
	s.mustPublish("one", first)
	kites := collection(first.API.Exported)
	s.tenant.AwaitCode(kites, http.StatusOK)
	s.tenant.Create(`{apiVersion: example.io/v1, kind: Kite, metadata: {name: a}, spec: {size: big}}`).OK()

	wider := offerWith(`size: {type: string}, color: {type: string}`)
	s.mustPublish("one", wider)
	s.tenant.Patch(kites+"/a", `{spec: {color: red}}`).OK().Has(".spec.color", "red")

	narrower := offerWith(`color: {type: string}`)
	narrower.Claims, narrower.AllowBreaking = []apis.PermissionClaim{claim("events", "", "create")}, first.API.Schema.Name
	for _, requests := range []string{"GET GET PUT", "GET GET"} {
		held := s.publish("one", narrower).Outcomes["kites"]
		s.wantProblem(held.Err, publish.BreakingChange, "spec.size", publish.AllowBreakingAnnotation+"="+narrower.API.Schema.Name)
		if held.Schema != wider.API.Schema.Name || held.Exported != wider.API.Exported {
			s.Fatalf("%+v", held)
		}
		s.wantRequests(requests)
	}
	s.wantClaims("events[create]")
	s.tenant.Get(kites+"/a").Has(".spec.size", "big")

	narrower.AllowBreaking = narrower.API.Schema.Name
	s.mustPublish("one", narrower)
	s.tenant.Await(kites+"/a", ".spec", `{"color":"red"}`)

	unscoped := s.offer("kites", resource("Kite")+", projection: {scope: Cluster}")
	unscoped.AllowBreaking = unscoped.API.Schema.Name
	s.wantProblem(s.publish("one", unscoped).Outcomes["kites"].Err, publish.BreakingChange, "a new scope")

	// Consumers keep a resource that has been withdrawn, and only the server knows its schema.
	kit.Must(s, s.export("one").Withdraw(s.Context(), "kites"))
	s.wantProblem(s.publish("one", unscoped).Outcomes["kites"].Err, publish.BreakingChange, "a new scope")
	s.wantProblem(s.publish("one", first).Outcomes["kites"].Err, publish.BreakingChange, "spec.color")
	stricter := offerWith(`color: {type: string, maxLength: 9}`)
	s.wantProblem(s.publish("one", stricter).Outcomes["kites"].Err, publish.BreakingChange, "spec.color", stricter.API.Schema.Name)
}

func testDroppedVersion(s *scene) {
	const second = `versions: [{name: v2, served: true, storage: false,
  schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object}}}}}, `
	s.install("Boat", strings.Replace(kit.CRD("Boat", "Namespaced", ""), "versions: [", second, 1))
	both := s.offer("boats", resource("Boat"))
	s.mustPublish("one", both)
	s.tenant.AwaitCode(collection(both.API.Exported), http.StatusOK)
	s.tenant.Create(`{apiVersion: example.io/v1, kind: Boat, metadata: {name: a}}`).OK()

	newer := s.offer("boats", "resource: {apiGroup: example.io, kind: Boat, versions: [v2]}")
	for _, newer.AllowBreaking = range []string{"", newer.API.Schema.Name} {
		held := s.publish("one", newer).Outcomes["boats"]
		s.wantProblem(held.Err, publish.BreakingChange, "the stored version is dropped")
		if held.Schema != both.API.Schema.Name || held.Exported.Resource.Version != "v2" || held.Source.Resource.Version != "v2" {
			s.Fatalf("%+v", held)
		}
	}
}

func testOwners(s *scene) {
	s.install("Lamp", kit.CRD("Lamp", "Namespaced", ""))
	as := func(name, plural string) publish.Offer {
		return s.offer(name, resource("Lamp")+fmt.Sprintf(", projection: {kind: X%s, plural: %s}", plural, plural))
	}
	wantResources := func(want string) {
		s.Helper()
		s.provider.Get(exportPath).Has(".spec.resources[*].name", want)
	}
	const providers = `{spec: {resources: [{group: example.io, name: torches, schema: own.torches.example.io, storage: {crd: {}}}]}}`
	s.beforePut = func() { s.provider.Patch(exportPath, providers).OK() }
	s.mustPublish("one", as("m", "lamps"))
	wantResources("torches lamps")

	refused, unclaimable := as("refused", "flares"), as("unclaimable", "sparks")
	refused.API.Schema.Spec.Names.Kind = "no kind"
	unclaimable.Claims = []apis.PermissionClaim{{Group: "other.io", Resource: "things", Verbs: []string{"get"}}}
	outcomes := s.publish("one", as("a", "lamps"), as("b", "torches"), as("m", "lamps"), refused, unclaimable, as("z", "bulbs")).Outcomes
	s.wantProblem(outcomes["a"].Err, publish.Conflict, "the PublishedResource m already")
	s.wantProblem(outcomes["b"].Err, publish.Conflict, "own.torches.example.io")
	s.wantProblem(outcomes["refused"].Err, publish.SchemaRefused, "no kind")
	s.wantProblem(outcomes["unclaimable"].Err, publish.ExportRefused, "identityHash")
	s.wantProblem(s.publish("two", as("m", "lamps")).Outcomes["m"].Err, publish.Conflict, "published by the agent one")
	wantResources("torches lamps bulbs")

	undescribed := s.publish("one", publish.Offer{Name: "m"}, as("z", "bulbs"))
	s.wantRequests("GET")
	if undescribed.Outcomes["m"] != outcomes["m"] || outcomes["m"].Schema == "" || len(undescribed.Retired) > 0 {
		s.Fatalf("%+v", undescribed)
	}

	renamed := s.mustPublish("one", as("renamed", "lamps"), as("z", "candles"))
	if len(renamed.Retired) != 1 {
		s.Fatalf("retired: %+v", renamed.Retired)
	}
	wantResources("torches lamps bulbs candles")
	for key := range renamed.Retired {
		kit.Must(s, s.export("one").Withdraw(s.Context(), key))
	}
	wantResources("torches lamps candles")
	for key := range s.publish("one").Retired {
		kit.Must(s, s.export("one").Withdraw(s.Context(), key))
	}
	wantResources("torches")
	if body := string(s.provider.Get(exportPath).Body); strings.Contains(body, `"entries.syncagent.kcp.io/one"`) {
		s.Errorf("the record remains: %s", body)
	}

	s.provider.Delete(exportPath).OK()
	_, err := s.export("one").Publish(s.Context(), nil)
	s.wantProblem(err, publish.ExportNotFound, "shop")
}

// claim selects by the label app, unless that is empty.
func claim(resource, app string, verbs ...string) apis.PermissionClaim {
	claim := apis.PermissionClaim{Resource: resource, Verbs: verbs}
	if app != "" {
		claim.DefaultSelector = &apis.PermissionClaimSelector{
			LabelSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		}
	}
	return claim
}

func (s *scene) wantClaims(want string) {
	s.Helper()
	var export apis.APIExport
	s.provider.Get(exportPath).OK().Into(&export)
	var claims []string
	for _, claim := range export.Spec.PermissionClaims {
		text := fmt.Sprint(claim.Resource, claim.Verbs)
		if selector := claim.DefaultSelector; selector != nil && selector.MatchAll {
			text += "all"
		} else if selector != nil {
			text += selector.MatchLabels["app"]
		}
		claims = append(claims, text)
	}
	if got := strings.Join(claims, " "); got != want {
		s.Fatalf("the claims are %s, want %s", got, want)
	}
}

func testClaims(s *scene) {
	s.install("Drum", kit.CRD("Drum", "Namespaced", ""))
	drums, bells := s.offer("drums", resource("Drum")), s.offer("bells", resource("Drum")+", projection: {kind: Bell}")
	gongs := s.offer("gongs", resource("Drum")+", projection: {kind: Gong}")
	s.provider.Patch(exportPath,
		`{spec: {permissionClaims: [{resource: events, verbs: ["*"]}, {resource: configmaps, verbs: [get]}]}}`).OK()
	bells.Claims = []apis.PermissionClaim{
		claim("secrets", "a", "get"), claim("configmaps", "", "list", "get"), claim("events", "", "create"),
		{Group: "example.io", Resource: "drums", Verbs: []string{"get"}},
	}
	drums.Claims = []apis.PermissionClaim{claim("secrets", "a", "create")}
	gongs.Claims = []apis.PermissionClaim{claim("secrets", "b", "get", "delete"), claim("configmaps", "", "list")}
	s.mustPublish("one", bells, drums)
	s.wantClaims("configmaps[get list] events[*] secrets[create get]a")
	s.mustPublish("one", drums, bells)
	s.wantRequests("GET")

	s.mustPublish("two", gongs)
	s.mustPublish("one", bells, drums)
	s.wantClaims("configmaps[get list] events[*] secrets[create delete get]all")
	s.mustPublish("two", gongs)
	s.wantRequests("GET")
	s.mustPublish("one", bells, drums)
	s.wantRequests("GET")

	kit.Must(s, s.export("one").Withdraw(s.Context(), "bells"))
	s.wantClaims("configmaps[get list] events[*] secrets[create delete get]all")
	kit.Must(s, s.export("two").Withdraw(s.Context(), "gongs"))
	s.wantClaims("configmaps[get] events[*] secrets[create]a")
	drums.Claims = nil
	s.mustPublish("one", drums)
	s.wantClaims("configmaps[get] events[*]")
}
