package faults

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	gadgetCRD = "gadgets.example.io"
	// ownLabel tells the test's bindings from those that every workspace has.
	ownLabel     = "model"
	roles        = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
	roleBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
)

// pace says how soon the server must agree with the model after a move.
type pace int

const (
	// atOnce: in the very next request.
	atOnce pace = iota
	// hidesAtOnce: what the move shows may take a while to appear, but what it hides is gone.
	hidesAtOnce
	// inTheEnd: until then, users may also see what they saw before.
	inTheEnd
)

// move is one request, and what the model makes of it.
type move struct {
	user, method, url, body string
	// refusal is the code that it must get, or zero if it must succeed.
	refusal int
	pace    pace
	effect  func()
}

func (m *move) String() string {
	return fmt.Sprintf("%s: %s %s %.200s", m.user, m.method, m.url, strings.Join(strings.Fields(m.body), " "))
}

func (m *move) refusedUnless(allowed bool, code int) *move {
	if !allowed && m.refusal == 0 {
		m.refusal = code
	}
	return m
}

func (w *workspace) by(method, url, body string, pace pace, effect func()) *move {
	return &move{user: w.owner, method: method, url: "/clusters/" + w.path + url, body: body, pace: pace, effect: effect}
}

// anyMove returns nil if the chosen kind of move does not fit the chosen workspace.
func (g *game) anyMove() *move {
	choose := pick(g.dice, g.nest, g.nest, g.define, g.export, g.export, g.bind, g.bind, g.bind, g.bind, g.setRole, g.assignRole,
		g.write, g.write, g.write, g.write, g.writeAsProvider, g.writeAsProvider)
	return choose(pick(g.dice, g.living()...))
}

func (g *game) nest(parent *workspace) *move {
	name, user := pick(g.dice, "a", "b"), pick(g.dice, users...)
	var m *move
	switch child := parent.children[name]; {
	case child == nil && strings.Count(parent.path, ":") < 3 && len(g.living()) < 6:
		m = parent.by(http.MethodPost, kit.Workspaces, kit.Workspace(name, ""), atOnce, func() {
			id := g.server.Admin.In(parent.id).Await(kit.Workspaces+"/"+name, ".status.phase", "Ready").Field(".spec.cluster")
			parent.children[name] = newWorkspace(parent.path+":"+name, id, user)
			g.workspaces = append(g.workspaces, parent.children[name])
		})
	case child != nil && g.oneIn(3):
		m = parent.by(http.MethodDelete, kit.Workspaces+"/"+name, "", inTheEnd, func() {
			child.remove()
			delete(parent.children, name)
		})
	default:
		return nil
	}
	m.user = user
	return m.refusedUnless(parent.allows(user, mayNest), http.StatusForbidden)
}

func (g *game) define(w *workspace) *move {
	if w.hasCRD {
		return w.by(http.MethodDelete, kit.CRDs+"/"+gadgetCRD, "", inTheEnd, func() {
			w.hasCRD = false
			clear(w.objects[gadgets])
		})
	}
	return w.by(http.MethodPost, kit.CRDs, kit.CRD("Gadget", "Namespaced", "colour: {type: string}"), atOnce, func() { w.hasCRD = true }).
		refusedUnless(w.holder == nil, http.StatusForbidden)
}

func (g *game) export(w *workspace) *move {
	claims := !g.oneIn(4)
	spec := `resources: [{name: gadgets, group: example.io, schema: first.gadgets.example.io}], permissionClaims: [` +
		map[bool]string{true: `{resource: configmaps, verbs: ["*"]}`}[claims] + `]`
	manifest := `{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: gadgets}, spec: {` + spec + `}}`
	offer := func() { w.exports, w.claims = true, claims }
	switch {
	case !w.hasSchema:
		return w.by(http.MethodPost, kit.Schemas, kit.Example(g.t, "gadgets/schema.yaml"), atOnce, func() { w.hasSchema = true })
	case !w.exports:
		return w.by(http.MethodPost, kit.Exports, manifest, inTheEnd, offer)
	case claims != w.claims:
		return w.by(http.MethodPatch, kit.Exports+"/gadgets", manifest, inTheEnd, offer)
	case g.oneIn(2):
		return w.by(http.MethodDelete, kit.Exports+"/gadgets", "", inTheEnd, func() { w.exports = false })
	}
	return nil
}

func (g *game) bind(w *workspace) *move {
	name, provider := pick(g.dice, "first", "second"), pick(g.dice, g.living()...)
	answer := pick(g.dice, unanswered, rejected, acceptedGet, acceptedRed, acceptedRed, acceptedAll, acceptedAll)
	switch b := w.bindings[name]; {
	case b != nil && g.oneIn(3):
		return w.by(http.MethodDelete, kit.Bindings+"/"+name, "", inTheEnd, func() { w.unbind(name) })
	case b != nil:
		return w.by(http.MethodPatch, kit.Bindings+"/"+name, fmt.Sprintf("{spec: {permissionClaims: [%s]}}", answer),
			hidesAtOnce, func() { b.answer = answer })
	case w.waiting() != nil, !provider.exports && (provider == w || !provider.hasSchema):
		return nil
	}
	manifest := strings.NewReplacer("metadata: {", "metadata: {labels: {"+ownLabel+": x}, ",
		"spec: {", fmt.Sprintf("spec: {permissionClaims: [%s], ", answer)).
		Replace(kit.Binding(name, provider.path, "gadgets"))
	return w.by(http.MethodPost, kit.Bindings, manifest, hidesAtOnce, func() { w.bindings[name] = &binding{provider, answer} }).
		refusedUnless(provider.exports && provider.grants(w.owner, mayBind), http.StatusForbidden)
}

var roleNames = []string{"x", "y"}

func (g *game) setRole(w *workspace) *move {
	name := pick(g.dice, roleNames...)
	if _, exists := w.roles[name]; exists && g.oneIn(4) {
		return w.by(http.MethodDelete, roles+"/"+name, "", atOnce, func() { delete(w.roles, name) })
	}
	return w.role(name, slices.DeleteFunc([]right{mayEnter, mayRead, mayNest, mayBind, mayControl},
		func(right) bool { return g.oneIn(4) })...)
}

func (w *workspace) role(name string, rights ...right) *move {
	var rules string
	for _, r := range rights {
		rules += string(r) + ","
	}
	method, url := http.MethodPost, roles
	if _, exists := w.roles[name]; exists {
		method, url = http.MethodPut, roles+"/"+name
	}
	return w.by(method, url, fmt.Sprintf("{metadata: {name: %q}, rules: [%s]}", name, rules), atOnce, func() { w.roles[name] = rights })
}

func (g *game) assignRole(w *workspace) *move {
	switch user := pick(g.dice, users...); {
	case user == w.owner:
		return nil
	case w.roleOf[user] != "":
		return w.by(http.MethodDelete, roleBindings+"/"+user, "", atOnce, func() { delete(w.roleOf, user) })
	default:
		return w.assign(user, pick(g.dice, roleNames...))
	}
}

func (w *workspace) assign(user, role string) *move {
	manifest := fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %q}, subjects: [{kind: User, name: %[1]s}]}",
		user, role)
	return w.by(http.MethodPost, roleBindings, manifest, atOnce, func() { w.roleOf[user] = role })
}

// change creates, repaints or deletes an object. It also returns the object's value before and after.
func (g *game) change(w *workspace, resource string) (m *move, before, after value) {
	name, objects := pick(g.dice, "p", "q", "r"), w.objects[resource]
	g.values++
	before, after = objects[name], value(fmt.Sprint(pick(g.dice, red, blue), "-", g.values))
	m = &move{user: w.owner, method: http.MethodPatch, url: w.url(resource) + "/" + name, effect: func() { objects[name] = after }}
	switch {
	case before == "":
		m.method, m.url = http.MethodPost, w.url(resource)
	case g.oneIn(3):
		m.method, m.effect = http.MethodDelete, func() { delete(objects, name) }
		return m, before, ""
	}
	m.body = string(manifestOf(g.t, resource, name, after, 0))
	return m, before, after
}

func (g *game) write(w *workspace) *move {
	resource := pick(g.dice, configMaps, gadgets)
	m, _, _ := g.change(w, resource)
	if g.oneIn(8) {
		m.user = pick(g.dice, users...)
	}
	return m.refusedUnless(m.user == w.owner, http.StatusForbidden).refusedUnless(w.serves(resource), http.StatusNotFound)
}

func (g *game) writeAsProvider(consumer *workspace) *move {
	provider, resource := pick(g.dice, g.workspaces...), pick(g.dice, configMaps, gadgets)
	if b := consumer.bindings[pick(g.dice, "first", "second")]; b != nil {
		provider = b.provider
	} else if !provider.exports {
		return nil
	}
	m, before, after := g.change(consumer, resource)
	m.user, m.url = pick(g.dice, provider.owner, provider.owner, pick(g.dice, users...)), provider.view()+m.url
	return m.refusedUnless(provider.opensView(m.user, consumer, resource), http.StatusForbidden).
		refusedUnless(before == "" || consumer.shares(provider, resource, before.Colour()), http.StatusNotFound).
		refusedUnless(after == "" || consumer.shares(provider, resource, after.Colour()), http.StatusForbidden)
}
