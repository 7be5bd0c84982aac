// Package authz decides whether a request is authorized.
//
// Start with Explain in authz.go, which asks the authorizers in the order of --authorization-order. The one that most requests
// meet is in workspace.go: it checks the required groups, access to the workspace, the provider's maximal permission policy, and RBAC.
package authz
