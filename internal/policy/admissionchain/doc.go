// Package admissionchain is the one admission chain, through which every write by a client passes.
//
// Start with Chain in chain.go. hooks.go has what a kind can ask of writes, and reserved.go protects the server's own
// metadata. The plugins are listed in app/server/pipeline.go.
package admissionchain
