// Package roles serves the four kinds of RBAC, and keeps their authors from handing out what they do not hold. Package
// policy/rbac evaluates them.
//
// Start with Install in kinds.go. defaults.go has the roles that every workspace shares, and escalation.go the checks on
// authors.
package roles
