// Package apiexport lets one workspace provide APIs to others. It serves APIResourceSchema, APIConversion, APIExport and APIBinding.
//
// A job turns each export into one stored value, the published export, which holds its schemas. Bindings point at that value and
// not at the APIExport. So a new schema reaches all consumers with one write, and they keep their API and data if the export is deleted.
//
// Start with binding_resources.go, which decides what resources a binding gets, and binding_write.go, which acts on that
// inside the binding's own write. source.go then hands the bound resources to the catalog. The other files go by their prefix:
//
//   - binding: admission, conditions, accepted claims and deletion.
//   - export: identity, roles, publishing, importing from another shard, and migration of stored objects.
//   - published_format.go: what a published export holds.
//   - schema: validation, conversions, and what a new schema would break or damage.
//   - claims: which claims can be made, and what an accepted one grants.
//   - provider_labels and provided.go: which objects a provider can see. The package virtual serves those.
package apiexport
