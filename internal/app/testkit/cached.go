package testkit

import "strings"

// Sizes is the URL of the resource that ExportSizes publishes.
const Sizes = "/apis/example.io/v1/sizes"

// ExportSizes publishes the Sizes "large" and "small", and not "draft", as a cached resource. It returns the export's identity.
func ExportSizes(provider *Client) string {
	provider.T.Helper()
	provider.Create(Example(provider.T, "cached/crd.yaml")).OK()
	for _, manifest := range strings.Split(Example(provider.T, "cached/sizes.yaml"), "---\n") {
		provider.Create(manifest).OK()
	}
	return CacheSizes(provider)
}

// CacheSizes is ExportSizes without the CRD and the objects.
func CacheSizes(provider *Client) (identity string) {
	provider.T.Helper()
	for _, manifest := range strings.Split(Example(provider.T, "cached/export.yaml"), "---\n") {
		identity = provider.Create(manifest).OK().Field(".status.identityHash")
	}
	return identity
}
