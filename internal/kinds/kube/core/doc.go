// Package core serves Namespaces, ConfigMaps and Secrets.
//
// Start with Install in core.go. namespace_defaults.go gives each namespace its default objects, and
// namespace_lifecycle.go empties one that is deleted.
package core
