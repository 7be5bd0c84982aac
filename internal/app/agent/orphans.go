package agent

import (
	"context"
	"fmt"

	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
)

// Orphan is a copy whose original is in no consumer of the export.
type Orphan struct {
	syncer.Orphan
	PublishedResource, Kind string

	engine *syncer.Engine
}

// Prune deletes it, and all that was made with it. While it reports false, finalizers keep the copy, and it must be called again.
func (o Orphan) Prune(ctx context.Context) (done bool, _ error) { return o.engine.Prune(ctx, o.Orphan) }

// Orphans finds those of all PublishedResources. It fails if anything that it needs cannot be read. No agent has to be running.
func Orphans(ctx context.Context, o Options) (orphans []Orphan, _ error) {
	l, err := o.connect(ctx)
	if err != nil {
		return nil, err
	}
	s, err := newSources(l)
	if err != nil {
		return nil, err
	}
	engine, err := syncer.New(syncer.Config{Agent: l.Name, Cluster: l.cluster, Coppice: l.workspace(), AllowSecrets: l.rights.AllowSecrets})
	if err != nil {
		return nil, err
	}
	resources, err := s.publishedResources(ctx)
	if err != nil {
		return nil, err
	}
	for _, resource := range resources {
		var kind *syncer.Kind
		var found []syncer.Orphan
		api, err := s.kinds.Describe(ctx, &resource.Spec)
		if err == nil {
			kind, err = s.removalKind(ctx, &resource, api.Source, api.Exported)
		}
		if err == nil {
			found, err = engine.Orphans(ctx, kind, s.endpoints)
		}
		if err != nil {
			return nil, fmt.Errorf("the PublishedResource %s: %w", resource.Name, err)
		}
		for _, orphan := range found {
			orphans = append(orphans, Orphan{orphan, resource.Name, kind.Source.Kind, engine})
		}
	}
	return orphans, nil
}

func (s *sources) endpoints(ctx context.Context) ([]string, error) {
	slice, err := s.slice(ctx)
	if err != nil {
		return nil, err
	}
	return urlsIn(slice)
}
