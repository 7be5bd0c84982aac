package testkit

import "fmt"

// LiveHeap returns the bytes that the server's heap holds after two collections, the second of which empties its pools.
func (p *Process) LiveHeap() float64 {
	p.t.Helper()
	p.Master.Get("/debug/pprof/heap?gc=1").OK()
	return p.Master.Get("/debug/pprof/heap?gc=1&debug=1").Figure("# HeapAlloc =")
}

// AddOwnSchema makes a workspace with a CRD of Things that no other has, and creates one. The name is also that of their field.
func AddOwnSchema(root *Client, name string) {
	root.T.Helper()
	root.Post(Workspaces, Workspace(name, "")).OK()
	tenant := root.In("root:" + name)
	tenant.Post(CRDs, CRD("Thing", "Cluster", name+`: {type: object, x-kubernetes-validations: [{rule: "self.size >= 0"}],
  properties: {size: {type: integer}, colour: {type: string, default: green}, tags: {type: array, items: {type: string}}}}`)).OK()
	tenant.Post("/apis/example.io/v1/things",
		fmt.Sprintf(`{apiVersion: example.io/v1, kind: Thing, metadata: {name: a}, spec: {%s: {size: 1}}}`, name)).OK()
}
