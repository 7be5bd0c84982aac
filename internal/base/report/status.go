package report

import (
	"time"

	"github.com/coppice-dev/coppice/internal/base/pki"
)

// Status is the state of an installation.
type Status struct {
	Shards  []Shard `json:"shards"`
	Proxies []Proxy `json:"proxies,omitempty"`
	// Problems are what needs a person.
	Problems []Problem `json:"problems,omitempty"`
}

// Problem is one thing to mend.
type Problem struct {
	// Member is written as in "shard alpha".
	Member  string `json:"member"`
	Message string `json:"message"`
}

// Shard has only its name, its URL and its warnings if it is Unreachable.
type Shard struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	// Unreachable is why it has not answered.
	Unreachable string `json:"unreachable,omitempty"`
	// Warnings are what the root shard has noticed of it.
	Warnings []string `json:"warnings,omitempty"`

	// Version, Started, Certificates, DamagedReads and History are those of the replica that has answered.
	Version      string       `json:"version,omitempty"`
	Started      time.Time    `json:"started,omitzero"`
	Certificates []pki.Expiry `json:"certificates,omitempty"`
	DamagedReads int64        `json:"damagedReads,omitempty"`
	// History is oldest first. It is sent only if the parameter history is true.
	History []Sample `json:"history,omitempty"`

	Replicas int64 `json:"replicas,omitempty"`
	Room     Room  `json:"room,omitzero"`
	Work
}

// Room is how full a shard's store is.
type Room struct {
	UsedBytes int64 `json:"usedBytes"`
	// QuotaBytes is zero if etcd has no quota.
	QuotaBytes int64 `json:"quotaBytes"`
	// DiskSpareBytes is what an embedded etcd's disk has, beyond the margin that the store needs. It may be negative.
	DiskSpareBytes *int64 `json:"diskSpareBytes,omitempty"`
}

// Percent is the part of the quota that is used.
func (r Room) Percent() int64 {
	if r.QuotaBytes == 0 {
		return 0
	}
	return r.UsedBytes * 100 / r.QuotaBytes
}

// Work is what the leading replica of a shard does in the background.
type Work struct {
	// Backups is nil if the shard takes none by itself.
	Backups *Backups `json:"backups,omitempty"`
	// FailingJobs counts the jobs whose last run has failed, and Failures has those that have been failing longest.
	FailingJobs int       `json:"failingJobs,omitempty"`
	Failures    []Failure `json:"failures,omitempty"`
}

// Backups are a shard's scheduled ones.
type Backups struct {
	IntervalSeconds int64     `json:"intervalSeconds"`
	Last            time.Time `json:"last,omitzero"`
	// Failure is why the last attempt has failed, if it has.
	Failure string `json:"failure,omitempty"`
}

// Failure is a background job that is being tried again.
type Failure struct {
	Kind      string    `json:"kind"`
	Arguments []string  `json:"arguments,omitempty"`
	Since     time.Time `json:"since"`
	Cause     string    `json:"cause"`
}

// Proxy is a front proxy, as it has last described itself.
type Proxy struct {
	Name         string       `json:"name"`
	URL          string       `json:"url"`
	Version      string       `json:"version"`
	Certificates []pki.Expiry `json:"certificates,omitempty"`
	Heard        time.Time    `json:"heard,omitzero"`
	// Silent is set if it should have reported since.
	Silent bool `json:"silent,omitempty"`
}

// Sample describes the time since the sample before it. Watches do not count as requests.
type Sample struct {
	Time              time.Time `json:"time"`
	RequestsPerSecond float64   `json:"requestsPerSecond"`
	// ErrorsPerSecond are the answers with 429, or with 500 and above.
	ErrorsPerSecond float64 `json:"errorsPerSecond"`
	// MedianSeconds and P99Seconds are rounded up, by less than a fifth.
	MedianSeconds float64 `json:"medianSeconds"`
	P99Seconds    float64 `json:"p99Seconds"`
	UsedBytes     int64   `json:"usedBytes"`
}

// FirstExpiry returns when the first of some certificates expires, or zero if there are none.
func FirstExpiry(certificates []pki.Expiry) (first time.Time) {
	for _, certificate := range certificates {
		if first.IsZero() || certificate.NotAfter.Before(first) {
			first = certificate.NotAfter
		}
	}
	return first
}
