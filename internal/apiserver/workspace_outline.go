package apiserver

import (
	"context"
	"net/http"

	jsonv2 "github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver/outline"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// outlinePage is the most items in one answer, whatever limit the client names.
const outlinePage = 1000

var workspacesResource = tenancy.SchemeGroupVersion.WithResource("workspaces").GroupResource()

type outlineList struct {
	Kind     string          `json:"kind"`
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []outline.Item  `json:"items"`
}

// asksForOutline reports a list of one workspace's children that has no options but those of paging.
func (rr *resourceRequest) asksForOutline(req *http.Request, entry *catalog.Entry) bool {
	if rr.Verb != "list" || rr.resource != workspacesResource || req.Header.Get("Accept") != outline.Accept {
		return false
	}
	if entry == nil || entry.Provider != logicalcluster.Root {
		return false // a tenant's own kind of that name
	}
	ctx, options := req.Context(), req.URL.Query()
	for _, known := range []string{"limit", "continue", "timeout"} {
		options.Del(known)
	}
	return len(options) == 0 && len(rr.Parts) == 1 && rr.cluster != logicalcluster.Wildcard && scopeOf(ctx) == nil &&
		audit.AuditContextFrom(ctx).GetEventLevel().Less(auditinternal.LevelRequestResponse)
}

// withOutline leaves the request to the plain list if anything is amiss. That takes the same tokens, and knows what to tell the client.
func (h *handler) withOutline(plain http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		body, err := h.outline(req.Context(), req.URL.Query().Get("continue"))
		if err != nil {
			klog.V(2).InfoS("Answering with the whole list in place of an outline", "err", err)
			plain(w, req)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		w.WriteHeader(http.StatusOK)
		_, _ = w.Write(body) // it fails only if the client has left
	}
}

func (h *handler) outline(ctx context.Context, token string) (_ []byte, err error) {
	target := object.TargetFrom(ctx)
	within, options := target.Resource.In(target.Cluster, ""), kv.PageOptions{Limit: outlinePage}
	if token != "" {
		var from string
		if from, options.Revision, err = storage.DecodeContinue(token, string(within)); err != nil {
			return nil, err
		}
		options.From, options.Revision = kv.Key(from), max(options.Revision, 0)
	}
	claim := accounting.From(ctx).Memory
	if err := claim.Hold(ctx, kv.PageBytes); err != nil {
		return nil, err
	}
	page, err := h.DB.Read(ctx).Page(within, options)
	if err != nil {
		return nil, err
	}
	claim.Keep(page.Bytes())
	list := outlineList{Kind: "WorkspaceOutline", Items: make([]outline.Item, len(page.Entries))}
	for i := range page.Entries {
		if err := h.readItem(ctx, &page.Entries[i], &list.Items[i]); err != nil {
			return nil, err
		}
	}
	if page.More {
		if list.Metadata.Continue, err = storage.EncodeContinue(string(page.Next()), string(within), page.Revision); err != nil {
			return nil, err
		}
	}
	if err := h.markLeaves(ctx, target.Resource, list.Items); err != nil {
		return nil, err
	}
	return jsonv2.Marshal(list)
}

// readItem needs no field that is derived on reading.
func (h *handler) readItem(ctx context.Context, entry *kv.Entry, item *outline.Item) error {
	stored, err := h.Clusters.Store.Objects().OpenAsStored(ctx, entry)
	if err != nil {
		return err
	}
	item.Metadata.Name = stored.Name
	return errors.Join(jsonv2.Unmarshal(stored.Member("spec"), &item.Spec), jsonv2.Unmarshal(stored.Member("status"), &item.Status))
}

// markLeaves marks none where the caller's own requests would take more than asking this shard's roles.
func (h *handler) markLeaves(ctx context.Context, workspaces object.Resource, items []outline.Item) error {
	if h.AuthorizerCallsOut || len(stateOf(ctx).impersonation) > 0 {
		return nil
	}
	listing, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		return err
	}
	for i := range items {
		if id := logicalcluster.ID(items[i].Spec.Cluster); items[i].Status.Phase == core.PhaseReady && h.Placement.Owns(id) {
			if items[i].Leaf, err = h.isLeaf(logicalcluster.With(ctx, id), workspaces, listing); err != nil {
				return err
			}
		}
	}
	return nil
}

// isLeaf reports whether the same list, in the workspace of ctx, would be allowed and find nothing.
func (h *handler) isLeaf(ctx context.Context, workspaces object.Resource, listing authorizer.Attributes) (bool, error) {
	r, id := h.DB.Read(ctx), logicalcluster.From(ctx)
	if children, err := r.PageKeys(workspaces.In(id, ""), kv.PageOptions{Limit: 1}); err != nil || len(children.Entries) > 0 {
		return false, err
	}
	// On one shard a Workspace has the phase of its LogicalCluster, and the same export's policy has let the caller list the parent.
	if allowed, err := h.AllowsWhateverItHolds(ctx, id, listing); err != nil || allowed {
		return allowed, err
	}
	if entry, err := h.Catalog.Lookup(r, id, workspacesResource); err != nil || (entry != nil && entry.Resource != workspaces) {
		return false, err
	}
	decision, _, err := h.Authorizer.Authorize(ctx, listing)
	return err == nil && decision == authorizer.DecisionAllow, err
}
