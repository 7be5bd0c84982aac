// Package egress decides where the server may connect when a tenant names an address, and makes the clients with which it calls
// webhooks.
//
// Start with Rule in rule.go. dialer.go applies it to each connection, and clients.go puts that dialer under Kubernetes'
// webhook clients.
package egress
