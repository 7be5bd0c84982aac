// Package manifest reads Kubernetes objects from YAML and JSON files as people
// save them, and remembers the line that each field came from.
//
// Start with Reader in read.go, and then Parse in parse.go.
package manifest
