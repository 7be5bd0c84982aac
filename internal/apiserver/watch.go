package apiserver

import (
	"context"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// withWatchLimit refuses a watch that its workspace has no room for.
func (h *handler) withWatchLimit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		info, _ := request.RequestInfoFrom(ctx)
		if who, _ := request.UserFrom(ctx); info.Verb == "watch" && !isExempt(ctx, who) {
			closed, err := h.Limits.OpenWatch(ctx, addressOf(ctx).service, stateOf(ctx).payers.request)
			if err != nil {
				fail(w, req, err)
				return
			}
			defer closed()
		}
		next.ServeHTTP(w, req)
	})
}

// lastBookmarkTime is how long watches have to end by themselves when the server stops.
const lastBookmarkTime = time.Second

// stopSignal has the upstream handler end a watch at once.
type stopSignal <-chan struct{}

func cutOffAfter(stopping <-chan struct{}) stopSignal {
	cutOff := make(chan struct{})
	go func() {
		<-stopping
		time.AfterFunc(lastBookmarkTime, func() { close(cutOff) })
	}()
	return cutOff
}

func (s stopSignal) ShuttingDown() <-chan struct{} { return s }

// workspaceState is the part of a workspace's state that a watch must not outlast.
type workspaceState struct {
	exists, inactive, deleting bool
	deactivation               int64
}

func (h *handler) workspaceStateOf(r *kv.Reader, id logicalcluster.ID) (workspaceState, error) {
	if scope := scopeOf(r.Context()); id == logicalcluster.Wildcard && scope != nil && scope.WasVisible != nil {
		return workspaceState{}, nil // one tenant must not be able to make every provider start over
	}
	if id == logicalcluster.Wildcard {
		deactivation, err := r.Get(directory.DeactivationKey)
		if deactivation == nil {
			return workspaceState{}, err
		}
		return workspaceState{deactivation: deactivation.Revision}, nil
	}
	info, err := h.Clusters.Get(r, id)
	if info == nil {
		return workspaceState{}, err
	}
	return workspaceState{exists: true, inactive: info.Phase == core.PhaseInactive, deleting: info.Phase == core.PhaseDeleting}, nil
}

// superviseWatch has a watch end when its API changes or goes, when its
// workspace turns inactive, starts deleting or goes, or when its virtual workspace closes.
func (h *handler) superviseWatch(ctx context.Context, rr *resourceRequest, entry *catalog.Entry, target *object.Target) error {
	opened, err := h.workspaceStateOf(h.DB.Read(ctx), rr.cluster)
	if err != nil {
		return err
	}
	if rr.cluster != logicalcluster.Wildcard && !rr.cluster.IsSystem() {
		// The workspace may have gone since the request was let in. Only masters can watch where there is none.
		if !opened.exists && scopeOf(ctx) == nil {
			if _, err := h.authorizeRequest(ctx); err != nil {
				return err
			}
		}
		target.Sources = []kv.Range{h.Clusters.Key(rr.cluster)}
	} else if rr.cluster == logicalcluster.Wildcard {
		target.Sources = []kv.Range{directory.DeactivationKey}
	}
	if entry != nil {
		target.Sources = slices.Concat(target.Sources, entry.Sources)
	}
	target.Recheck = func(ctx context.Context) (object.APIState, error) {
		r := h.DB.Read(ctx)
		if now, err := h.workspaceStateOf(r, rr.cluster); err != nil || now != opened {
			return object.Gone, err
		}
		if scope := scopeOf(ctx); scope != nil && scope.WasVisible == nil {
			if _, err := addressOf(ctx).virtual.Enter(ctx, scope.caller); apierrors.IsForbidden(err) {
				return object.Changed, nil
			} else if err != nil {
				return object.Changed, err
			}
		}
		if entry == nil {
			return object.Unchanged, nil
		}
		switch current, err := h.findEntry(r, rr); {
		case err != nil || current == nil || current.Resource != entry.Resource:
			return object.Gone, err
		case current.Hash != entry.Hash || !slices.Equal(current.Sources, entry.Sources):
			return object.Changed, nil
		}
		return object.Unchanged, nil
	}
	return nil
}
