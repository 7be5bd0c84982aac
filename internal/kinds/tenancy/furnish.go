package tenancy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The initializers that the server itself stands behind.
const (
	namespacesHook core.Hook = "root:universal"
	bindingsHook   core.Hook = "system:apibindings"
)

// leftover is what one transaction could not do.
type leftover struct {
	// more is set if only the rule of one object per resource was in the way.
	more bool
	// obstacles say what must happen first, and waitFor where it will show.
	obstacles []string
	waitFor   []kv.Range
}

func (l *leftover) done() bool { return !l.more && len(l.obstacles) == 0 }

func (l *leftover) blocked(key kv.Key, format string, args ...any) {
	l.obstacles, l.waitFor = append(l.obstacles, fmt.Sprintf(format, args...)), append(l.waitFor, key)
}

// repeat runs a step until it is done or blocked, and then finishes the job or has it wait.
func (t *Tree) repeat(job *jobs.Job, step func(*kv.Tx, logicalcluster.ID) (*leftover, error)) error {
	left := &leftover{more: true}
	for left.more {
		err := job.Update(func(tx *kv.Tx) (err error) {
			if left, err = step(tx, logicalcluster.ID(job.Args[0])); err != nil || !left.done() {
				return err
			}
			return job.Finish(tx)
		})
		if err != nil {
			return err
		}
	}
	if !left.done() {
		t.await(job, left.waitFor...)
	}
	return nil
}

// await also polls, if what the job waits for may be on another shard.
func (t *Tree) await(job *jobs.Job, ranges ...kv.Range) {
	job.WaitFor(ranges...)
	if !t.env.Peers.Alone() {
		job.RetryAfter(jobs.PollEvery)
	}
}

func (t *Tree) finishFurnishing(job *jobs.Job) error { return t.repeat(job, t.furnish) }

// furnish adds what it can of a new workspace's content, and removes the initializers that it has satisfied.
func (t *Tree) furnish(tx *kv.Tx, id logicalcluster.ID) (*leftover, error) {
	left := &leftover{}
	lc, err := t.logicalCluster(&tx.Reader, id)
	if err != nil || lc == nil || object.Terminating(lc) {
		return left, err
	}
	var finished []core.Hook
	binding := slices.Contains(lc.Status.Initializers, bindingsHook)
	reason := "WaitingOnAPIBindings"
	if binding {
		types, err := t.loadTypes(tx, pinnedTypes(lc.Annotations), left)
		if err != nil {
			return nil, err
		}
		if !left.done() {
			reason = "WorkspaceTypesInvalid"
		}
		if err := t.bindDefaults(tx, id, types, left, false); err != nil {
			return nil, err
		}
		if left.done() {
			finished = append(finished, bindingsHook)
		}
	}
	if slices.Contains(lc.Status.Initializers, namespacesHook) {
		if complete, err := t.addNamespaces(tx, id); err != nil {
			return nil, err
		} else if complete {
			finished = append(finished, namespacesHook)
		} else {
			left.more = true
		}
	}
	if len(finished) == 0 && left.more {
		return left, nil
	}
	left.waitFor = append(left.waitFor, t.clusters.Key(id))
	return left, t.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
		lc.Status.Initializers = slices.DeleteFunc(lc.Status.Initializers, func(h core.Hook) bool { return slices.Contains(finished, h) })
		if slices.Contains(finished, bindingsHook) {
			lc.Status.Conditions.MarkTrue(bindingsInitialized)
		} else if len(left.obstacles) > 0 {
			lc.Status.Conditions.MarkFalse(bindingsInitialized, reason, conditions.SeverityInfo, strings.Join(left.obstacles, "; "))
		}
		return nil
	})
}

// loadTypes returns the pinned types, or none if one is missing. A change to any of them wakes a waiting job.
func (t *Tree) loadTypes(tx *kv.Tx, ids []typeID, left *leftover) (lineage, error) {
	for _, id := range ids {
		left.waitFor = append(left.waitFor, t.types.Key(id.cluster, "", id.name))
	}
	types, err := t.loadPinned(tx.WithoutPreconditions(), ids)
	if missing, ok := errors.AsType[typeError](err); ok {
		left.obstacles = append(left.obstacles, missing.Error())
		return nil, nil
	}
	return types, err
}

func (t *Tree) addNamespaces(tx *kv.Tx, id logicalcluster.ID) (complete bool, err error) {
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
		if !tx.Admits(t.core.Namespaces.Key(id, "", name)) {
			return false, nil
		}
		if err := t.core.Namespaces.Ensure(tx, id, corekinds.NewNamespace(name)); err != nil {
			return false, err
		}
	}
	return true, nil
}

// bindDefaults makes sure of the default bindings of the types, as far as one
// transaction can. With reset, those that exist accept what their exports now claim.
func (t *Tree) bindDefaults(tx *kv.Tx, id logicalcluster.ID, types lineage, left *leftover, reset bool) error {
	// A base and the type that extends it may name one export, and in different words.
	seen := map[kv.Key]bool{}
	for _, found := range types {
		for _, entry := range found.Spec.DefaultAPIBindings {
			reference := found.exportOf(entry)
			provider, err := t.clusters.Find(tx.WithoutPreconditions(), id, reference.Path)
			if err != nil {
				return err
			}
			if provider == nil {
				left.blocked(directory.PathKey(logicalcluster.Path(reference.Path)),
					"the APIExport %s:%s does not exist", reference.Path, reference.Name)
				continue
			}
			if key := t.sharing.Exports.Key(provider.ID, "", reference.Name); !seen[key] {
				seen[key] = true
				if err := t.bindDefault(tx, id, provider.ID, reference, left, reset); err != nil || left.more {
					return err
				}
			}
		}
	}
	return nil
}

func (t *Tree) bindDefault(tx *kv.Tx, id, provider logicalcluster.ID, reference apis.ExportReference, left *leftover, reset bool) error {
	wanted := apiexport.NewBinding(defaultBindingName(id, reference), provider, reference)
	key := t.sharing.Bindings.Key(id, "", wanted.Name)
	// There may be more bindings than a transaction can guard on, and only the one that it writes matters.
	binding, err := t.sharing.Bindings.Get(tx.WithoutPreconditions(), id, "", wanted.Name)
	if err != nil {
		return err
	}
	export, err := t.sharing.Export(tx.WithoutPreconditions(), provider, reference.Name)
	switch {
	case err != nil:
		return err
	case binding != nil && (!reset || export == nil || !apiexport.Binds(binding, provider, export) || acceptsAll(binding, export)):
	case export == nil:
		left.blocked(t.sharing.Exports.Key(provider, "", reference.Name),
			"the APIExport %s:%s does not exist", reference.Path, reference.Name)
		return nil
	case !tx.Admits(key):
		left.more = true
		return nil
	default:
		wanted.Spec.PermissionClaims = acceptAll(export)
		object.KeepAnnotations(export, wanted, versions.SelectorsAnnotation)
		if binding != nil {
			err = t.sharing.Bindings.Edit(tx, id, "", wanted.Name, func(existing *apis.APIBinding) error {
				existing.Spec.PermissionClaims = wanted.Spec.PermissionClaims
				object.KeepAnnotations(export, existing, versions.SelectorsAnnotation)
				return nil
			})
		}
		if err = cmp.Or(err, t.sharing.Bindings.Ensure(tx, id, wanted)); err != nil {
			return err
		}
		if binding, err = t.sharing.Bindings.Get(&tx.Reader, id, "", wanted.Name); err != nil {
			return err
		}
	}
	if !binding.Status.Conditions.IsTrue(apiexport.InitialBindingCompleted) {
		left.blocked(key, "the APIBinding %s is not bound yet: %s", binding.Name, whyUnbound(binding))
	}
	return nil
}

func whyUnbound(binding *apis.APIBinding) string {
	if cause := binding.Status.Conditions.Get(apiexport.InitialBindingCompleted); cause != nil {
		return cause.Message
	}
	return "its status is empty"
}

func defaultBindingName(id logicalcluster.ID, reference apis.ExportReference) string {
	const maxName, suffix = 253, 5
	digest := logicalcluster.Digest(string(id) + "|" + reference.Path + "|" + reference.Name)
	return strings.TrimRight(reference.Name[:min(len(reference.Name), maxName-suffix-1)], ".") + "-" + strings.ToLower(digest[:suffix])
}

// acceptAll answers an export's claims on behalf of the type's author.
func acceptAll(export *apis.APIExport) (accepted []apis.AcceptablePermissionClaim) {
	for _, claim := range export.Spec.PermissionClaims {
		selector := apis.PermissionClaimSelector{MatchAll: true}
		if claim.DefaultSelector != nil {
			selector = *claim.DefaultSelector
		}
		claim.DefaultSelector = nil
		accepted = append(accepted, apis.AcceptablePermissionClaim{
			ScopedPermissionClaim: apis.ScopedPermissionClaim{PermissionClaim: claim, Selector: selector}, State: apis.ClaimAccepted,
		})
	}
	return accepted
}

func acceptsAll(binding *apis.APIBinding, export *apis.APIExport) bool {
	wanted := apis.APIBinding{ObjectMeta: export.ObjectMeta, Spec: apis.APIBindingSpec{PermissionClaims: acceptAll(export)}}
	return sameAnswers(binding, &wanted)
}

func sameAnswers(a, b *apis.APIBinding) bool {
	return equality.Semantic.DeepEqual(a.Spec.PermissionClaims, b.Spec.PermissionClaims) &&
		a.Annotations[versions.SelectorsAnnotation] == b.Annotations[versions.SelectorsAnnotation]
}

// exportOf returns what one of the type's default bindings refers to.
func (f *foundType) exportOf(entry tenancy.APIExportReference) apis.ExportReference {
	return apis.ExportReference{Path: cmp.Or(entry.Path, string(f.home.Path)), Name: entry.Export}
}

func maintains(found *tenancy.WorkspaceType) bool {
	return found != nil && found.Spec.DefaultAPIBindingLifecycle == tenancy.APIBindingLifecycleMaintain
}
