// Package admissionregistration serves the kinds that configure webhooks and admission policies. Package dispatch, below
// it, carries out what they say.
//
// Start with Install in kinds.go.
package admissionregistration
