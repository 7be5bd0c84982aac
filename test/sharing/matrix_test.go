package sharing

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// target is a collection that holds an object named "a".
type target struct {
	url      string
	manifest func(metadata string) string
}

// verbs are in an order in which each can succeed. A request is named for its verb, or else says which it takes.
var verbs = []struct {
	name string
	send func(*kit.Client, target) *kit.Response
}{
	{"get", func(c *kit.Client, t target) *kit.Response { return c.Get(t.url + "/a") }},
	{"list", func(c *kit.Client, t target) *kit.Response { return c.Get(t.url) }},
	{"watch", func(c *kit.Client, t target) *kit.Response { return c.Get(t.url + "?watch=1&timeoutSeconds=1") }},
	{"create", func(c *kit.Client, t target) *kit.Response { return c.Post(t.url, t.manifest("name: b")) }},
	{"update", func(c *kit.Client, t target) *kit.Response { return c.Put(t.url+"/a", t.manifest("name: a")) }},
	{"patch", func(c *kit.Client, t target) *kit.Response {
		return c.Patch(t.url+"/a", "{metadata: {annotations: {by: provider}}}")
	}},
	{"patch, by apply", func(c *kit.Client, t target) *kit.Response {
		return apply(c, t.url+"/a", t.manifest("name: a, annotations: {applied: again}"))
	}},
	{"delete", func(c *kit.Client, t target) *kit.Response { return c.Delete(t.url + "/a") }},
	{"deletecollection", func(c *kit.Client, t target) *kit.Response { return c.Delete(t.url) }},
}

// currentIn gives a manifest the object's resourceVersion, without which a custom resource cannot be updated.
func currentIn(tenant space, url string, manifest func(string) string) target {
	return target{url, func(metadata string) string {
		if metadata == "name: a" {
			metadata += ", resourceVersion: '" + tenant.Get(url+"/a").Field(revision) + "'"
		}
		return manifest(metadata)
	}}
}

// wantVerbs sends every verb. Each answer is a code, and then "+" if it shows the object or "-" if it does not.
func wantVerbs(view *kit.Client, collection target, want string) {
	view.T.Helper()
	for i, answer := range strings.Fields(want) {
		got := verbs[i].send(view, collection)
		shown := got.Code < http.StatusMultipleChoices && strings.Contains(string(got.Body), `"name":"a"`)
		if !strings.HasPrefix(answer, strconv.Itoa(got.Code)) || (strings.HasSuffix(answer, "+") && !shown) ||
			(strings.HasSuffix(answer, "-") && shown) {
			view.T.Errorf("%s: want %s from %s", verbs[i].name, answer, got)
		}
	}
}

func TestAccessMatrixOfTheVirtualWorkspace(t *testing.T) {
	t.Parallel()
	const (
		//        get  list watch create update patch apply delete deletecollection
		open    = "200+ 200+ 200+ 201 200+ 200+ 200+ 200 200"
		refused = "403 403 403 403 403 403 403 403 403"
		hidden  = "404 200- 200- 201 404 404 404 404 200-"
	)
	for standing, c := range map[string]struct {
		answers          []string
		gadgets, secrets string
	}{
		"unbound":              {nil, refused, refused},
		"bound":                {[]string{}, open, refused},
		"claim rejected":       {[]string{onSecrets.rejected()}, open, refused},
		"claim accepted":       {[]string{onSecrets.accepted()}, open, open},
		"outside the selector": {[]string{onSecrets.within("matchLabels: {shared: always}")}, open, hidden},
	} {
		t.Run(standing, func(t *testing.T) {
			t.Parallel()
			s, tenant := newService(t, onSecrets), newSpace(t)
			s.consumer(onSecrets.accepted()) // what one consumer grants says nothing of another
			if c.answers == nil {
				tenant.Create(kit.CRD("Gadget", "Namespaced", "")).OK()
			} else {
				s.bindIn(tenant, c.answers...)
			}
			for collection, want := range map[*target]string{
				new(currentIn(tenant, kit.Gadgets, kit.Gadget)):       c.gadgets,
				new(currentIn(tenant, secrets, secret)):               c.secrets,
				new(currentIn(tenant, kit.ConfigMaps, kit.ConfigMap)): refused,
			} {
				before := tenant.Post(collection.url, strings.Replace(collection.manifest("name: x"), "name: x", "name: a", 1)).OK().Field(
					revision)
				across := s.view("*").Get(collection.url)
				if shown := strings.Contains(string(across.Body), tenant.ID); shown != (want == open) {
					t.Errorf("across consumers: %s", across)
				}
				wantVerbs(s.view(tenant.ID), *collection, want)
				if want == open {
					tenant.Get(collection.url).Has(kit.Names, "")
				} else {
					tenant.Get(collection.url+"/a").Has(revision, before)
				}
			}
		})
	}
}

// eachVerbAlone has allow grant one verb at a time, and demands that the others are refused.
func eachVerbAlone(t *testing.T, allow func(t *testing.T, verb string) (*kit.Client, space)) {
	t.Parallel()
	for _, granted := range verbs {
		if strings.Contains(granted.name, ",") {
			continue
		}
		t.Run(granted.name, func(t *testing.T) {
			t.Parallel()
			view, tenant := allow(t, granted.name)
			tenant.Post(secrets, secret("name: a")).OK()
			for _, verb := range verbs {
				got := verb.send(view, target{secrets, secret})
				if takes, _, _ := strings.Cut(verb.name, ","); takes != granted.name {
					got.Want(http.StatusForbidden)
				} else if body := got.OK().Body; takes != "create" {
					kit.Contains(t, string(body), `"name":"a"`)
				}
			}
			if across := view.AtURL(strings.Replace(view.Config.Host, tenant.ID, "*", 1)).Get(allSecrets); granted.name == "list" {
				across.Has(kit.Names, "a")
			} else if strings.Contains(string(across.Body), tenant.ID) {
				t.Errorf("without the verb list: %s", across)
			}
		})
	}
}

func TestEachVerbNeedsItsRightOnTheContent(t *testing.T) {
	eachVerbAlone(t, func(t *testing.T, verb string) (*kit.Client, space) {
		s := newClaimant(t, onSecrets)
		tenant := s.consumer(onSecrets.accepted())
		s.grant("User", "narrow", mayEnter, onContent(verb))
		return s.viewAs("narrow", tenant.ID), tenant
	})
}

func TestEachVerbMustBeClaimed(t *testing.T) {
	eachVerbAlone(t, func(t *testing.T, verb string) (*kit.Client, space) {
		s := newClaimant(t, claimOn("", "secrets", verb))
		tenant := s.consumer(onSecrets.accepted())
		return s.view(tenant.ID), tenant
	})
}

func TestEachVerbMustBeAccepted(t *testing.T) {
	eachVerbAlone(t, func(t *testing.T, verb string) (*kit.Client, space) {
		s := newClaimant(t, onSecrets)
		tenant := s.consumer(claimOn("", "secrets", verb).accepted())
		return s.view(tenant.ID), tenant
	})
}

func TestTheVirtualWorkspaceIsForThoseWhomItsProviderLetsIn(t *testing.T) {
	t.Parallel()
	s := newService(t)
	tenant := s.consumer()
	tenant.grant("User", "tenant-admin", mayAll)
	s.grant("User", "no-access", onContent(every))
	s.grant("User", "other-export", mayEnter,
		"{apiGroups: [apis.kcp.io], resources: [apiexports/content], resourceNames: [other], verbs: [get, list]}")
	s.grant("User", "export-editor", mayEnter, rule("apis.kcp.io", "apiexports", every))
	for _, who := range []string{"tenant-admin", "no-access", "other-export", "export-editor"} {
		for _, url := range []string{allGadgets, "/apis", "/api/v1", "/openapi/v3", "/openapi/v2"} {
			for _, cluster := range []string{"*", tenant.ID, "nosuchworkspace0"} {
				s.viewAs(who, cluster).Get(url).Want(http.StatusForbidden, "access denied")
			}
		}
	}
	kit.NewClient(t, rest.AnonymousClientConfig(s.Client.Config)).AtURL(s.url()).Get("/clusters/*" +
		allGadgets).Want(http.StatusUnauthorized)
	s.as("controller").In(tenant.ID).Get(kit.Gadgets).Want(http.StatusForbidden)

	// Neither a master nor a right of its own in a workspace takes the view beyond the bindings.
	stranger := newSpace(t)
	stranger.grant("User", "controller", mayAll)
	s.view(stranger.ID).Get(kit.ConfigMaps).Want(http.StatusForbidden)
	kit.NewClient(t, coppicetest.Shared(t).MasterConfig("")).AtURL(s.url() + "/clusters/" + stranger.ID).Get(kit.ConfigMaps).Want(
		http.StatusForbidden)
}
