// Package dispatch runs the webhooks and admission policies that tenants
// configure, through the upstream dispatchers. It has no informers: what a write
// needs comes from the store's cache, and is built there on first use.
//
// Start with Plugin in plugin.go.
package dispatch
