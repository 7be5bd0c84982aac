package report

import (
	"time"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
)

// Consumers is one page of the bindings to an export.
type Consumers struct {
	// Total counts those on all pages.
	Total int64      `json:"total"`
	Items []Consumer `json:"items"`
	// Continue is the parameter of that name for the next page, or empty on the last.
	Continue string   `json:"continue,omitempty"`
	Outages  []Outage `json:"outages,omitempty"`
}

// Consumer is one binding.
type Consumer struct {
	Cluster   string             `json:"cluster"`
	Path      string             `json:"path"`
	Shard     string             `json:"shard"`
	Binding   string             `json:"binding"`
	Phase     string             `json:"phase"`
	Created   time.Time          `json:"created"`
	Resources []ConsumedResource `json:"resources,omitempty"`
	Claims    []ClaimAnswer      `json:"claims,omitempty"`
}

// ConsumedResource is one consumer's use of one resource.
type ConsumedResource struct {
	// Name is PLURAL.GROUP, and Schema that of the APIResourceSchema.
	Name           string   `json:"name"`
	Schema         string   `json:"schema"`
	StoredVersions []string `json:"storedVersions,omitempty"`
	Objects        int64    `json:"objects"`
	// WrittenVersions are those in which clients have written the objects, by their managedFields. Writes of a subresource do not count.
	WrittenVersions []string `json:"writtenVersions,omitempty"`
	// Sampled is set if only some of the objects have been looked at for that.
	Sampled bool `json:"sampled,omitempty"`
}

// Unanswered is the state of a claim that is neither Accepted nor Rejected.
const Unanswered = "Unanswered"

// ClaimAnswer is what a consumer has said to one of the export's claims.
type ClaimAnswer struct {
	// Name is PLURAL.GROUP, or PLURAL for the core group.
	Name  string `json:"name"`
	State string `json:"state"`
}

// Catalog has exports that the caller may bind, those below the root workspace first.
type Catalog struct {
	Offers []Offer `json:"offers"`
	// More is set if some have been left out. The parameter search narrows them.
	More    bool     `json:"more,omitempty"`
	Outages []Outage `json:"outages,omitempty"`
}

// Offer is an export, with what a binding to it would show.
type Offer struct {
	Cluster     string                 `json:"cluster"`
	Path        string                 `json:"path"`
	Name        string                 `json:"name"`
	Description string                 `json:"description,omitempty"`
	Resources   []OfferedResource      `json:"resources,omitempty"`
	Claims      []apis.PermissionClaim `json:"claims,omitempty"`
}

// OfferedResource is one of an export's resources that is not internal.
type OfferedResource struct {
	// Name is PLURAL.GROUP.
	Name        string   `json:"name"`
	Kind        string   `json:"kind"`
	Versions    []string `json:"versions"`
	Description string   `json:"description,omitempty"`
}
