// Package workspaces finds, lists and creates workspaces for the commands.
//
// Start with Resolve in target.go, which turns what a user has typed into a path.
package workspaces
