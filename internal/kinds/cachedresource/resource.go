package cachedresource

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	cachev1alpha1 "github.com/coppice-dev/coppice/apis/cache/v1alpha1"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// mostInWorkspace bounds the annotation that lists them.
const mostInWorkspace = 64

func itemOf(cached *resource) string { return cached.Spec.GroupResource().String() + "=" + cached.Name }

// nameFor returns that of the ClusterCachedResource for a resource, or nothing.
func nameFor(items []string, wanted schema.GroupResource) string {
	for _, item := range items {
		if name, found := strings.CutPrefix(item, wanted.String()+"="); found {
			return name
		}
	}
	return ""
}

func keepIdentity(r *admissionchain.Request[resource]) error {
	if r.Old != nil && r.New.Spec.Identity == nil {
		r.New.Spec.Identity = r.Old.Spec.Identity
	}
	return nil
}

func (k *Kinds) admit(r *admissionchain.Request[resource]) error {
	if r.New == nil || (r.Old != nil && equality.Semantic.DeepEqual(r.Old.Spec, r.New.Spec)) {
		return nil
	}
	name, spec := r.New.Spec.GroupResource(), field.NewPath("spec")
	errs := metavalidation.ValidateLabelSelector(r.New.Spec.LabelSelector, metavalidation.LabelSelectorValidationOptions{},
		spec.Child("labelSelector"))
	if r.Old != nil {
		errs = append(errs, apivalidation.ValidateImmutableField(name.String(), r.Old.Spec.GroupResource().String(),
			spec.Child("resource"))...)
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(r.GetKind().GroupKind(), r.GetName(), errs)
	}
	// Whoever publishes objects can read them in a workspace of their own.
	allowed, err := k.deps.Allows(r.Context(), r.Cluster, authorizer.AttributesRecord{
		User: r.GetUserInfo(), Verb: "list", ResourceRequest: true, APIGroup: name.Group, Resource: name.Resource,
	})
	if err != nil {
		return err
	} else if !allowed {
		return r.Forbid("publishing %s takes the right to list them", name)
	}
	if r.Old != nil {
		return nil
	}
	items, errItems := k.cachedIn(r.Reader, r.Cluster)
	originals, found, errOriginals := k.originalsOf(r.Reader, r.Cluster, r.New)
	switch err := cmp.Or(errItems, errOriginals); {
	case err != nil:
		return err
	case found.reason != "" && found.reason != notServed:
		return r.Forbid("%s", found.message)
	case nameFor(items, name) == r.New.Name:
		return nil // it exists already, which the store will say
	case originals == nil:
		return refuseRival(items, r.New)
	}
	if err := refuseRival(items, r.New); err != nil {
		return err
	}
	total, err := k.total(r.Reader, r.Cluster, originals.Resource(name))
	if err == nil && total.exceeds(limit) {
		return r.Forbid("%s", tooLarge)
	}
	return err
}

// refuseRival checks a cached resource that is not among the items yet.
func refuseRival(items []string, next *resource) error {
	name := next.Spec.GroupResource()
	if rival := nameFor(items, name); rival != "" {
		return apierrors.NewForbidden(Resource.GroupResource(), next.Name,
			fmt.Errorf("%q caches %s already, in all its versions", rival, name))
	}
	if len(items) >= mostInWorkspace {
		return apierrors.NewForbidden(Resource.GroupResource(), next.Name, fmt.Errorf("a workspace can have at most %d", mostInWorkspace))
	}
	return nil
}

// fault is why a condition is false. It has no reason if all is well.
type fault struct{ reason, message string }

func (f fault) report(all *conditions.Conditions, condition string) {
	if f.reason == "" {
		all.MarkTrue(condition)
	} else {
		all.MarkFalse(condition, f.reason, conditions.SeverityError, f.message)
	}
}

const notServed = "ResourceNotFound"

// originalsOf returns the objects that a cached resource chooses now, or why it can choose none.
func (k *Kinds) originalsOf(r *kv.Reader, id logicalcluster.ID, cached *resource) (*apiexport.Cached, fault, error) {
	const unfit = "ResourceNotCacheable"
	name := cached.Spec.GroupResource()
	entry, err := k.deps.Catalog.Lookup(r, id, name)
	switch {
	case err != nil:
		return nil, fault{}, err
	case k.deps.Catalog.BuiltInNamed(name) != nil || (entry != nil && apiexport.IsRootResource(entry)):
		return nil, fault{unfit, fmt.Sprintf("%s is one of the server's own resources", name)}, nil
	case entry == nil:
		return nil, fault{notServed, fmt.Sprintf("no CRD or binding of this workspace has %s", name)}, nil
	case entry.Namespaced:
		return nil, fault{"ResourceNotClusterScoped", fmt.Sprintf("%s is namespaced, and consumers may lack its namespaces", name)}, nil
	case entry.Mirror != nil:
		return nil, fault{unfit, fmt.Sprintf("%s is another workspace's cached resource", name)}, nil
	case entry.HasMaximalPolicy:
		return nil, fault{unfit, fmt.Sprintf("the provider of %s limits who may read it, with a maximal permission policy", name)}, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(cached.Spec.LabelSelector, &metav1.LabelSelector{}))
	if err != nil {
		return nil, fault{"InvalidSelector", err.Error()}, nil //nolint:nilerr // The fault reports it.
	}
	return &apiexport.Cached{Identity: entry.Identity, Selector: selector.String()}, fault{}, nil
}

// shownBy is originalsOf for a stored cached resource. It returns nil unless that is ready.
func (k *Kinds) shownBy(r *kv.Reader, id logicalcluster.ID, cached *resource) (*apiexport.Cached, error) {
	if cached.Status.Phase != cachev1alpha1.PhaseReady {
		return nil, nil
	}
	originals, _, err := k.originalsOf(r, id, cached)
	return originals, err
}

// onWrite fills in the status inside the write's own transaction.
func (k *Kinds) onWrite(tx *kv.Tx, id logicalcluster.ID, old, next *resource) error {
	if err := k.list(tx, id, next); err != nil {
		return err
	}
	status := &next.Status
	if old != nil {
		status.IdentityHash = old.Status.IdentityHash
	}
	err := k.deps.Exports.SettleIdentity(tx, id, apiexport.Identified{
		Name: next.Name, Identity: &next.Spec.Identity, Hash: &status.IdentityHash, Conditions: &status.Conditions,
	})
	if err != nil {
		return err
	}
	originals, found, err := k.originalsOf(&tx.Reader, id, next)
	if err != nil {
		return err
	}
	status.ResourceCounts = &cachev1alpha1.ResourceCounts{}
	if originals != nil {
		if status.ResourceCounts.Local, found, err = k.count(tx.WithoutPreconditions(), id, next, originals); err != nil {
			return err
		}
	}
	found.report(&status.Conditions, cachev1alpha1.ResourceValid)
	status.Phase = cachev1alpha1.PhaseInitializing
	switch {
	case object.Terminating(next):
		status.Phase, found = cachev1alpha1.PhaseDeleting, fault{"Deleting", "it is being deleted"}
	case found.reason != "":
	case status.IdentityHash == "":
		found = fault{"MissingIdentityHash", "it has no identity yet"}
	default:
		status.Phase, status.ResourceCounts.Cache = cachev1alpha1.PhaseReady, status.ResourceCounts.Local
	}
	found.report(&status.Conditions, cachev1alpha1.ReplicationStarted)
	if old == nil || old.Status.Phase != status.Phase || !equality.Semantic.DeepEqual(old.Spec, next.Spec) {
		k.republishing.AddAndRun(tx, string(id))
	}
	return nil
}

// list reads the LogicalCluster, so that two cannot take the same resource.
func (k *Kinds) list(tx *kv.Tx, id logicalcluster.ID, next *resource) error {
	info, err := k.deps.Clusters.Get(&tx.Reader, id)
	if err != nil || info == nil || slices.Contains(info.Cached, itemOf(next)) {
		return err
	}
	if err := refuseRival(info.Cached, next); err != nil {
		return err
	}
	return k.deps.Clusters.SetListed(tx, id, directory.CachedAnnotation, itemOf(next), true)
}

func (k *Kinds) onDelete(tx *kv.Tx, id logicalcluster.ID, old *resource) error {
	k.republishing.AddAndRun(tx, string(id))
	return k.deps.Clusters.SetListed(tx, id, directory.CachedAnnotation, itemOf(old), false)
}

// count returns how many objects the selector chooses.
func (k *Kinds) count(r *kv.Reader, id logicalcluster.ID, cached *resource, originals *apiexport.Cached) (chosen int64, _ fault, _ error) {
	where := originals.Resource(cached.Spec.GroupResource())
	// Clients are held to the limit itself. This is for what has come by another way, as from a snapshot.
	if total, err := k.total(r, id, where); err != nil || total.exceeds(size{2 * limit.objects, 2 * limit.bytes}) {
		return 0, fault{"TooLarge", tooLarge}, err
	}
	selector, err := labels.Parse(originals.Selector)
	if err != nil {
		return 0, fault{}, err
	}
	if selector.Empty() {
		all, err := k.sizes.Get(r, where.In(id, ""))
		return all.objects, fault{}, err
	}
	for entry, err := range r.Scan(where.In(id, "")) {
		if err != nil {
			return 0, fault{}, err
		}
		stored, err := k.deps.Objects.Open(r.Context(), entry)
		if err != nil {
			return 0, fault{}, err
		}
		if matches, err := chooses(selector, stored); err != nil {
			return 0, fault{}, err
		} else if matches {
			chosen++
		}
	}
	return chosen, fault{}, nil
}

func chooses(selector labels.Selector, stored *object.Stored) (bool, error) {
	meta, err := stored.Meta()
	return err == nil && selector.Matches(labels.Set(meta.Labels)), err
}
