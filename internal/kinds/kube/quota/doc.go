// Package quota serves ResourceQuota, and limits the number of objects.
//
// A create counts the objects inside its own transaction, so a limit is exact
// and no counter can drift. A quota's status only reports: jobs keep it.
//
// Start with Quotas.Enforce in enforce.go.
package quota
