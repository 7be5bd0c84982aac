// Package apiserver is the HTTP side of Coppice. It takes each request through the one filter chain, finds the resource
// that its URL names in its workspace, and calls Kubernetes' own handler for the verb.
//
// Start with chain.go, which lists the filters in order. authorize.go is where a request is allowed or refused (package
// policy/authz gives the answer), routes.go picks what serves it, and resource.go calls the upstream handler of a
// resource. virtual.go defines virtual workspaces, and proxy.go is the handler of a front proxy.
package apiserver
