// Package report has the answers of the URLs below /reports, which the console and the command line both read. Members also
// send them to each other, so fields may be added, but never changed.
//
// Start with Status in status.go.
package report

import (
	"math"
	"strconv"
	"strings"
)

// Path follows a workspace's address, and is followed by the name of a report.
const Path = "/reports"

// The names of the reports. The first two exist only in the root workspace.
const (
	StatusName    = "status"
	TopName       = "top"
	UsageName     = "usage"
	ConsumersName = "consumers"
	CatalogName   = "catalog"
)

// Outage is a shard whose part of a report is missing.
type Outage struct {
	Shard string `json:"shard"`
	// Cause is left out of the reports that tenants can read.
	Cause string `json:"cause,omitempty"`
}

// Bytes writes a size for people, as in 1.5 GiB.
func Bytes(size int64) string {
	amount, units := float64(size), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for ; math.Abs(amount) >= 1024; amount /= 1024 {
		units = units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(amount, 'f', 1, 64), ".0") + " " + units[0]
}
