package testkit

import (
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
)

// OwnConnection returns a config whose clients share no connection with any other, and ask for no compression.
func OwnConnection(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	// client-go caches no transport that has a proxy function.
	config.Proxy, config.DisableCompression = func(*http.Request) (*url.URL, error) { return nil, nil }, true
	return config
}
