package agent

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

// term is what the controllers of an export and of a sync target share, for as long as the replica leads.
type term struct {
	*sources
	engine *syncer.Engine
	// reportAgain is raised when the engine may have news.
	reportAgain signal
	// outage is why the last attempt to configure has failed as a whole.
	outage atomic.Pointer[error]
}

func newTerm(l *link) (t *term, err error) {
	t = &term{reportAgain: make(signal, 1)}
	t.outage.Store(new(watch.ErrStarting))
	if t.sources, err = newSources(l); err != nil {
		return nil, err
	}
	t.engine, err = l.newEngine(t.reportAgain.raise)
	return t, err
}

func (t *term) ready() error { return *t.outage.Load() }

// noteOutage takes the outcome of an attempt to configure, and logs it if it is news.
func (t *term) noteOutage(ctx context.Context, err error) {
	if before := t.outage.Swap(&err); err != nil && fmt.Sprint(*before) != err.Error() && ctx.Err() == nil {
		klog.ErrorS(err, "The agent cannot configure itself, and tries again")
	}
}

// lead starts a controller's watches, and runs its loop beside the engine and the renewal of the token.
func (t *term) lead(
	ctx context.Context, follow func(ctx context.Context, cluster, workspace metadata.Interface), loop func(context.Context),
) error {
	cluster, errCluster := metadata.NewForConfig(t.cluster)
	workspace, errWorkspace := metadata.NewForConfig(t.workspace())
	if err := errors.Join(errCluster, errWorkspace); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	follow(ctx, cluster, workspace)
	group.Go(func() error { return t.credentials.Renew(ctx) })
	group.Go(func() error {
		t.engine.Run(ctx)
		return nil
	})
	if err := t.checkNamespace(ctx); err != nil {
		klog.ErrorS(err, "Create it, or correct --namespace")
	}
	loop(ctx)
	t.engine.SetKinds(ctx, nil)
	return group.Wait()
}
