// Package v1alpha1 holds PublishedResource, which lives in a service cluster and has api-syncagent's fields.
//
// Start with publishedresource.go. keys.go has the labels and annotations that the agent writes.
//
// +groupName=syncagent.kcp.io
package v1alpha1

import "k8s.io/apimachinery/pkg/runtime/schema"

// SchemeGroupVersion names this API.
var SchemeGroupVersion = schema.GroupVersion{Group: "syncagent.kcp.io", Version: "v1alpha1"}

// PublishedResources is the resource of PublishedResource.
var PublishedResources = SchemeGroupVersion.WithResource("publishedresources")
