// Package userinfo names the groups and extras that the server itself gives meaning to, and says who a user counts as in each
// workspace.
//
// Start with the groups in user.go, and then SubjectIn in subject.go.
package userinfo
