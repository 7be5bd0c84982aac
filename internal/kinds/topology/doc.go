// Package topology tells providers where to connect. It serves APIExportEndpointSlice, and the Partitions and PartitionSets
// that narrow a slice to some shards.
//
// Start with onSliceWrite in slice.go, which lists the shards that hold consumers of an export. The consumer files say how a shard
// knows that of itself, and how it tells the others.
package topology
