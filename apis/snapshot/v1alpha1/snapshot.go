// Package v1alpha1 holds what a client and the server exchange to save a workspace, to restore it, and to bring back a deleted one.
// These are no resources: each has a fixed path in a workspace.
package v1alpha1

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

const (
	// Path answers a GET with the workspace at one revision. Each line is JSON: an object, or a Mark after MarkPrefix.
	Path = "/snapshot"
	// CheckPath takes a POST of Needs in the parent of a workspace that is to be restored, and answers with a Verdict.
	CheckPath = "/snapshot-check"
	// RestorePath takes a POST of a Batch in a workspace that was created with RestoreAnnotation, and answers with a Result.
	RestorePath = "/restore"
	// RestoreAnnotation with the value "true" keeps a new Workspace hidden until a Batch says Finish.
	RestoreAnnotation = "coppice.dev/restore"
	// Lease is how long a hidden workspace is kept without any Batch. Then it is deleted.
	Lease = 2 * time.Minute
	// DeletedPath is where a parent has its deleted children. GET answers with a DeletedList. POST brings one back and DELETE
	// forgets it, given the parameter "name" and, for another than the newest, "id".
	DeletedPath = "/deleted-workspaces"
)

// MarkPrefix starts the lines of a snapshot that are no objects.
const MarkPrefix = '#'

// Mark has one field set. A snapshot starts with a Header, and is whole only if it ends with End.
type Mark struct {
	Header *Header `json:"header,omitempty"`
	// Resource is that of the objects that follow.
	Resource *metav1.GroupResource `json:"resource,omitempty"`
	// End is the number of objects.
	End     *int64         `json:"end,omitempty"`
	Failure *metav1.Status `json:"failure,omitempty"`
}

// Header describes a saved workspace.
type Header struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	// Type is PATH:NAME.
	Type     string `json:"type"`
	Revision int64  `json:"revision"`
	// Objects is about how many follow.
	Objects int64 `json:"objects"`
}

// Needs are what a snapshot refers to outside itself.
type Needs struct {
	// Types have the new workspace's first. One without a name stands for the parent's default.
	Types   []tenancy.WorkspaceTypeReference `json:"types"`
	Exports []apis.ExportReference           `json:"exports,omitempty"`
}

// Verdict says whether the caller can use them all.
type Verdict struct {
	// Missing has a sentence for each that is missing or forbidden.
	Missing []string `json:"missing,omitempty"`
	// Identities are those of the exports, in their order.
	Identities []string `json:"identities,omitempty"`
}

// Batch is some objects of one resource, as a snapshot has them. One without any only renews the Lease.
type Batch struct {
	Resource metav1.GroupResource `json:"resource"`
	Objects  []json.RawMessage    `json:"objects,omitempty"`
	// Bindings are the new names of the APIBindings that have one, for references to them as owners.
	Bindings map[string]string `json:"bindings,omitempty"`
	// WithoutChildren drops references to Workspaces as owners.
	WithoutChildren bool `json:"withoutChildren,omitempty"`
	// Finish brings the workspace to light. The only object must be its LogicalCluster.
	Finish bool `json:"finish,omitempty"`
}

// Result has the id of the workspace, and says what of a Batch has been left out.
type Result struct {
	ID       string   `json:"id"`
	Warnings []string `json:"warnings,omitempty"`
}

// Deleted is a workspace that can be brought back.
type Deleted struct {
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Objects int64     `json:"objects"`
	Deleted time.Time `json:"deleted"`
	Expires time.Time `json:"expires"`
}

// DeletedList has the newest first.
type DeletedList struct {
	Items []Deleted `json:"items"`
}

// Saves reports whether a snapshot has the objects of a resource. The others tell of moments that have passed, or of the installation.
func Saves(resource schema.GroupResource) bool {
	switch resource.String() {
	case "events", "events.events.k8s.io", "certificatesigningrequests.certificates.k8s.io",
		"shards.core.kcp.io", "logicalclustermigrations.migration.kcp.io":
		return false
	}
	return true
}
