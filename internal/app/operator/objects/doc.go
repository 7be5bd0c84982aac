// Package objects is the controller of WorkspaceObjects.
//
// Start with Add in controller.go. sync.go applies one object.
package objects
