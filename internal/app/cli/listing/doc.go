// Package listing has kubectl's get and api-resources, taught about internal resources.
//
// Start with Commands in listing.go.
package listing
