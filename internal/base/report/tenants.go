package report

import "time"

// Order is what Top is sorted by. It is the parameter by.
type Order string

// The orders.
const (
	ByStorage  Order = "storage"
	ByObjects  Order = "objects"
	ByRequests Order = "requests"
	ByWatches  Order = "watches"
)

// Orders lists them, the default first.
var Orders = []Order{ByStorage, ByObjects, ByRequests, ByWatches}

// Top has the tenants that use most, the heaviest first.
type Top struct {
	Tenants []Tenant `json:"tenants"`
	// Measured is when the oldest of the shards' counts of storage began.
	Measured time.Time `json:"measured,omitzero"`
	// Measuring names the shards whose first count of storage is not finished. Ask again.
	Measuring []string `json:"measuring,omitempty"`
	Outages   []Outage `json:"outages,omitempty"`
}

// Tenant is what one tenant uses.
type Tenant struct {
	// ID is that of its topmost workspace. An administrator's requests to a virtual workspace count for the URL of that.
	ID string `json:"id"`
	// Path is empty if there is no such workspace, as for the requests of a user who has no home.
	Path    string `json:"path,omitempty"`
	Bytes   int64  `json:"bytes"`
	Objects int64  `json:"objects"`
	// Requests are those of the last five minutes.
	Requests int64 `json:"requests"`
	Watches  int64 `json:"watches"`
}

// Amount returns the figure that an order goes by.
func (t Tenant) Amount(by Order) int64 {
	switch by {
	case ByObjects:
		return t.Objects
	case ByRequests:
		return t.Requests
	case ByWatches:
		return t.Watches
	default:
		return t.Bytes
	}
}

// Usage is what counts against the limits that hold in a workspace.
type Usage struct {
	Limits []Limit `json:"limits"`
}

// Limit is one limit, with what is used of it.
type Limit struct {
	// Name is as in the annotation that sets it, and Counts says in words what is counted.
	Name   string `json:"name"`
	Counts string `json:"counts"`
	// OfTenant is set if all of the tenant's workspaces count together.
	OfTenant bool  `json:"ofTenant"`
	InBytes  bool  `json:"inBytes,omitempty"`
	Used     int64 `json:"used"`
	Limit    int64 `json:"limit"`
}
