package syncer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

// scope is what one watch covers.
type scope struct {
	// url is empty for the service cluster.
	url      string
	resource schema.GroupVersionResource
	// namespace is set only for the cluster's Secrets, which the agent may not read across namespaces.
	namespace string
}

// interest is something that a pass has read, other than its original and its copy.
// An empty name stands for all in the namespace, and the service cluster has no id.
type interest struct {
	scope scope
	Ref
}

// interests wake a task when something that it has read changes. A scope is watched for as long as a task is interested in it.
type interests struct {
	scopes map[scope]*watchedScope
	byTask map[task][]interest
}

type watchedScope struct {
	watch *watch.Watch
	tasks map[Ref]sets.Set[task]
}

func newInterests() interests { return interests{map[scope]*watchedScope{}, map[task][]interest{}} }

// follow is called before the read, so that no change is missed.
func (p *pass) follow(side v1alpha1.Side, resource schema.GroupVersionResource, namespace, name string) {
	i := interest{scope{resource: resource}, Ref{Namespace: namespace, Name: name}}
	if side == v1alpha1.Workspace {
		i.scope.url, i.Cluster = p.url, p.Cluster
	} else if resource == secrets {
		i.scope.namespace = namespace
	}
	p.interests = append(p.interests, i)

	e := p.kind.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.Contains(e.interests.byTask[p.task], i) {
		return
	}
	watched := e.interests.scopes[i.scope]
	if watched == nil {
		// The watch may serve other kinds after this one has stopped. Its last task stops it.
		watched = e.watchScope(context.WithoutCancel(p.kind.ctx), i.scope)
		e.interests.scopes[i.scope] = watched
	}
	if watched.tasks[i.Ref] == nil {
		watched.tasks[i.Ref] = sets.New[task]()
	}
	watched.tasks[i.Ref].Insert(p.task)
	e.interests.byTask[p.task] = append(e.interests.byTask[p.task], i)
}

func (e *Engine) watchScope(ctx context.Context, s scope) *watchedScope {
	watched, client := &watchedScope{tasks: map[Ref]sets.Set[task]{}}, e.cluster.metadata
	if s.url != "" {
		client = e.coppice.allConsumers(s.url)
	}
	wake := func(tasks sets.Set[task], p priority) {
		for t := range tasks {
			e.queue.add(t, p)
		}
	}
	// A sync target knows its pods by their owners, and cares only for warnings.
	byOwner, fields, selector := e.ForTarget && s.resource == pods, "", ""
	if byOwner {
		selector = confine.OwnerLabel
	} else if e.ForTarget && s.resource == events {
		fields = onlyWarnings
	}
	watched.watch = watch.Start(ctx, client.Resource(s.resource).Namespace(s.namespace), watch.Options{
		Name: s.String(), Labels: selector, Fields: fields, Health: func(error) { e.Changed() },
		Listed: func([]*watch.Object) {
			e.mu.Lock()
			defer e.mu.Unlock()
			for _, tasks := range watched.tasks {
				wake(tasks, background)
			}
		},
		Changed: func(object *watch.Object, _ bool) {
			ref := Ref{Namespace: object.Namespace, Name: object.Name}
			if s.url != "" {
				ref.Cluster = object.Annotations[core.ClusterAnnotation]
			} else if byOwner {
				ref.Name = object.Labels[confine.OwnerLabel]
			}
			e.mu.Lock()
			defer e.mu.Unlock()
			wake(watched.tasks[ref], urgent)
			wake(watched.tasks[Ref{Cluster: ref.Cluster, Namespace: ref.Namespace}], urgent)
		},
	})
	return watched
}

func (s scope) String() string {
	switch name := s.resource.GroupResource().String(); {
	case s.url != "":
		return name + " at " + s.url
	case s.namespace != "":
		return name + " in the namespace " + s.namespace
	default:
		return name + " in the service cluster"
	}
}

// keepOnly ends a task's other interests.
func (all interests) keepOnly(t task, wanted []interest) {
	kept := slices.DeleteFunc(all.byTask[t], func(i interest) bool {
		if slices.Contains(wanted, i) {
			return false
		}
		watched := all.scopes[i.scope]
		if watched.tasks[i.Ref].Delete(t).Len() == 0 {
			delete(watched.tasks, i.Ref)
		}
		if len(watched.tasks) == 0 {
			watched.watch.Stop()
			delete(all.scopes, i.scope)
		}
		return true
	})
	all.byTask[t] = kept
	if len(kept) == 0 {
		delete(all.byTask, t)
	}
}

func (all interests) dropKind(k *runningKind) {
	for t := range all.byTask {
		if t.kind == k {
			all.keepOnly(t, nil)
		}
	}
}
