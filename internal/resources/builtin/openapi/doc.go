// Package openapi holds the OpenAPI definitions of the Kubernetes kinds that
// are built in. No library ships them, so make generate derives them from k8s.io/api.
//
// Start with definitions.go.
package openapi
