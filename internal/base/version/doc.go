// Package version says which release this binary is.
//
// Start with Info, which is what /version serves.
package version
