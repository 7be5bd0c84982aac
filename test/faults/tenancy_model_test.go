package faults

import (
	"fmt"
	"net/http"
	"slices"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// The model of tenancy is the manual's rules in a few lines each. Every export offers gadgets, and every CRD defines
// them too, and all workspaces use the same few names. So whatever the server confuses shows as somebody else's object.

var users = []string{"ann", "bob", "cat"}

// right is a rule of a ClusterRole, as YAML.
type right string

const (
	mayEnter   right = `{nonResourceURLs: [/], verbs: [access]}`
	mayRead    right = `{apiGroups: ["", example.io], resources: [configmaps, gadgets], verbs: [list]}`
	mayNest    right = `{apiGroups: [tenancy.kcp.io], resources: [workspaces], verbs: [create, delete]}`
	mayBind    right = `{apiGroups: [apis.kcp.io], resources: [apiexports], verbs: [bind]}`
	mayControl right = `{apiGroups: [apis.kcp.io], resources: [apiexports/content], verbs: ["*"]}`
)

// answer is what a binding says to the claim on ConfigMaps, as YAML.
type answer string

const (
	unanswered  answer = ``
	rejected    answer = `{resource: configmaps, verbs: ["*"], state: Rejected, selector: {matchAll: true}}`
	acceptedGet answer = `{resource: configmaps, verbs: [get], state: Accepted, selector: {matchAll: true}}`
	acceptedRed answer = `{resource: configmaps, verbs: ["*"], state: Accepted, selector: {matchLabels: {colour: red}}}`
	acceptedAll answer = `{resource: configmaps, verbs: ["*"], state: Accepted, selector: {matchAll: true}}`
)

type workspace struct {
	path, id, owner string
	children        map[string]*workspace
	gone            bool

	roles map[string][]right
	// roleOf has the role that each user is bound to, which need not exist.
	roleOf map[string]string

	hasSchema, exports, claims bool

	hasCRD   bool
	bindings map[string]*binding
	// holder is the binding that has the name "gadgets", if any has.
	holder *binding
	// objects has the values of each resource's objects, by name.
	objects map[string]map[string]value
}

type binding struct {
	provider *workspace
	answer   answer
}

func newWorkspace(path, id, owner string) *workspace {
	return &workspace{
		path: path, id: id, owner: owner, children: map[string]*workspace{}, roles: map[string][]right{}, roleOf: map[string]string{},
		bindings: map[string]*binding{}, objects: map[string]map[string]value{configMaps: {}, gadgets: {}},
	}
}

func (w *workspace) grants(user string, r right) bool {
	return !w.gone && (user == w.owner || slices.Contains(w.roles[w.roleOf[user]], r))
}

func (w *workspace) allows(user string, r right) bool {
	return w.grants(user, mayEnter) && w.grants(user, r)
}

func (w *workspace) serves(resource string) bool {
	return resource == configMaps || w.hasCRD || w.holder != nil
}

func (w *workspace) remove() {
	w.gone, w.exports, w.holder = true, false, nil
	clear(w.bindings)
	clear(w.objects)
	for _, child := range w.children {
		child.remove()
	}
}

// waiting returns the binding that does not have the name. The test allows only one, since the order of several is open.
func (w *workspace) waiting() *binding {
	for _, b := range w.bindings {
		if b != w.holder {
			return b
		}
	}
	return nil
}

// settle hands on a free name.
func (w *workspace) settle() {
	if b := w.waiting(); b != nil && b.provider.exports && !w.serves(gadgets) {
		w.holder = b
	}
}

// unbind deletes a binding's objects, unless another binding to the same export adopts them.
func (w *workspace) unbind(name string) {
	leaving := w.bindings[name]
	delete(w.bindings, name)
	if leaving != w.holder {
		return
	}
	w.holder = w.waiting()
	if w.holder == nil || w.holder.provider != leaving.provider {
		w.holder = nil
		clear(w.objects[gadgets])
	}
}

// shares reports whether a provider may reach an object of this colour.
func (w *workspace) shares(provider *workspace, resource, colour string) bool {
	if resource == gadgets {
		return w.holder != nil && w.holder.provider == provider
	}
	for _, b := range w.bindings {
		if b.provider == provider && provider.claims && (b.answer == acceptedAll || (b.answer == acceptedRed && colour == red)) {
			return true
		}
	}
	return false
}

// opensView reports whether the user gets into the export's view, for one consumer or, if that is nil, for all.
func (w *workspace) opensView(user string, consumer *workspace, resource string) bool {
	return w.exports && w.allows(user, mayControl) && (consumer == nil || consumer.shares(w, resource, red))
}

func (w *workspace) url(resource string) string { return collection(resource, w.id) }

func (w *workspace) view() string { return "/services/apiexport/" + w.id + "/gadgets" }

func (w *workspace) item(name string, v value) string { return fmt.Sprintf("%s/%s=%s", w.id, name, v) }

// items returns the objects that a provider may reach, or all for nil.
func (w *workspace) items(resource string, provider *workspace) (items []string) {
	for name, v := range w.objects[resource] {
		if provider == nil || w.shares(provider, resource, v.Colour()) {
			items = append(items, w.item(name, v))
		}
	}
	return items
}

// question is a list that a user asks for.
type question struct{ user, url string }

// sight is its answer.
type sight struct {
	code  int
	items []string
}

// sights is what everybody should see.
type sights map[question]sight

func (s sights) add(user, url string, allowed, served bool, items []string) {
	switch q := (question{user, url}); {
	case !allowed:
		s[q] = sight{code: http.StatusForbidden}
	case !served:
		s[q] = sight{code: http.StatusNotFound}
	default:
		s[q] = sight{http.StatusOK, slices.Sorted(slices.Values(items))}
	}
}

// predict covers the workspaces by id and by path. Of several with one path, the last one counts.
func predict(all []*workspace) sights {
	s := sights{}
	var everything []string
	for _, w := range all {
		everything = append(everything, w.items(configMaps, nil)...)
		for resource, address := range map[string]string{configMaps: w.path, gadgets: w.id} {
			for _, user := range users {
				s.add(user, collection(resource, address), w.allows(user, mayRead), w.serves(resource), w.items(resource, nil))
			}
			if w.hasSchema {
				s.addView(w, all, resource)
			}
		}
		if !w.gone {
			s.addInventory(w)
		}
	}
	s.add(master, collection(configMaps, ""), true, true, everything)
	return s
}

func (s sights) addView(provider *workspace, consumers []*workspace, resource string) {
	var everything []string
	for _, consumer := range consumers {
		items := consumer.items(resource, provider)
		everything = append(everything, items...)
		if provider.exports {
			s.add(provider.owner, provider.view()+consumer.url(resource),
				provider.opensView(provider.owner, consumer, resource), true, items)
		}
	}
	for _, user := range users {
		s.add(user, provider.view()+collection(resource, "*"), provider.opensView(user, nil, resource),
			resource == gadgets || provider.claims, everything)
	}
}

// addInventory has the owner look at what the workspace is made of.
func (s sights) addInventory(w *workspace) {
	var children, crds, bindings []string
	for name := range w.children {
		children = append(children, w.item(name, ""))
	}
	if w.hasCRD {
		crds = append(crds, w.item(gadgetCRD, ""))
	}
	for name, b := range w.bindings {
		bindings = append(bindings, w.item(name, map[bool]value{true: "True", false: "False"}[b.provider.exports]))
	}
	for url, items := range map[string][]string{
		kit.Workspaces: children, kit.CRDs: crds, kit.Bindings + "?labelSelector=" + ownLabel: bindings,
	} {
		s.add(w.owner, "/clusters/"+w.id+url, true, true, items)
	}
}
