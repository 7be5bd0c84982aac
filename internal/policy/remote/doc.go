// Package remote authenticates and authorizes across shards: it asks the shard that owns a workspace, and answers the others.
//
// Start with Access in access.go, which decides a verb such as bind or use in any workspace. tokens.go has the authenticators
// for tokens that only another shard can verify.
package remote
