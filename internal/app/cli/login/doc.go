// Package login signs a person in at an OIDC provider, and keeps their token fresh for kubectl.
//
// Start with Session in session.go, which is one login in a file of its own. flows.go has the two ways to get its first token.
package login
