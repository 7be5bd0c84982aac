// Package kubeconfigs is the controller of Kubeconfigs.
//
// Start with Add in controller.go.
package kubeconfigs
