// Package certificates serves CertificateSigningRequests. The server signs none:
// that is left to a controller that the workspace's owner runs.
//
// Start with Install in request.go.
package certificates
