package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
)

// Orphan is a copy whose original is in no consumer of the export.
type Orphan struct {
	syncer.Orphan
	Kind string

	engine *syncer.Engine
}

// Prune deletes it, and all that was made with it. While it reports false, finalizers keep the copy, and it must be called again.
func (o Orphan) Prune(ctx context.Context) (done bool, _ error) { return o.engine.Prune(ctx, o.Orphan) }

// Orphans finds those of all kinds. It fails if anything that it needs cannot be read. No agent has to be running.
func Orphans(ctx context.Context, o Options) (orphans []Orphan, _ error) {
	l, err := o.connect(ctx)
	if err != nil {
		return nil, err
	}
	s, err := newSources(l)
	if err != nil {
		return nil, err
	}
	engine, err := l.newEngine(func() {})
	if err != nil {
		return nil, err
	}
	kinds, err := s.removableKinds(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		found, err := engine.Orphans(ctx, kinds[name], s.endpoints)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		for _, orphan := range found {
			orphans = append(orphans, Orphan{orphan, kinds[name].Source.Kind, engine})
		}
	}
	return orphans, nil
}

// removableKinds returns all that the agent may have copied, each by a name for messages.
func (s *sources) removableKinds(ctx context.Context) (map[string]*syncer.Kind, error) {
	if s.SyncTarget != "" {
		target, err := s.syncTarget(ctx)
		if err != nil {
			return nil, err
		}
		kinds, _, err := s.targetKinds(ctx, target)
		return kinds, err
	}
	resources, err := s.publishedResources(ctx)
	kinds := map[string]*syncer.Kind{}
	for _, resource := range resources {
		name := "the PublishedResource " + resource.Name
		api, err := s.kinds.Describe(ctx, &resource.Spec)
		if err == nil {
			kinds[name], err = s.removalKind(ctx, &resource, api.Source, api.Exported)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return kinds, err
}

func (s *sources) endpoints(ctx context.Context) ([]string, error) {
	if s.SyncTarget != "" {
		target, err := s.syncTarget(ctx)
		if err != nil {
			return nil, err
		}
		return viewsOf(target)
	}
	slice, err := s.slice(ctx)
	if err != nil {
		return nil, err
	}
	return urlsIn(slice)
}
