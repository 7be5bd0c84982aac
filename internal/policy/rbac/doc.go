// Package rbac answers what the roles and bindings of a workspace, together with those of system:admin, grant.
// It reads only cached projections of the store.
//
// Start with Workspace.Allows in policy.go. bindings.go finds a subject's bindings, roles.go finds the rules that each refers to,
// and match.go compares a rule with a request.
package rbac
