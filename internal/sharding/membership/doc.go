// Package membership is what a server does to take part in an installation: it checks that its data and its settings fit,
// registers with the root shard, and shares its administrators' tokens.
//
// Start with Join in join.go. settings.go compares a member's flags with the root shard's. The root shard's side of a
// registration is in package kinds/shards.
package membership
