package scheduling

import (
	"cmp"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation/field"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Registry  *kinds.Registry
	Objects   *object.Store
	Peers     *rpc.Peers
	Placement placement.Placement
	// Addresses are this server's.
	Addresses core.ShardSpec
	// Identity is that of the root's export of Shards.
	Identity string
}

// Shards knows the Shard objects, which lie in the root workspace.
type Shards struct {
	Store *object.TypedStore[core.Shard]

	deps   Deps
	byName *kv.KeyProjection[*core.Shard]
	all    *kv.PrefixProjection[[]*core.Shard]
	census *census
	// heard has what other shards have lately said that they hold, by their names.
	heard *cache.LRUExpireCache
}

// ShardsSet is the replication set through which every shard has all Shards.
var ShardsSet = replication.Set{Kind: "shards", Cluster: logicalcluster.Root}

// Install sets the hooks of the kind.
func Install(deps Deps) *Shards {
	group := core.SchemeGroupVersion
	const mostShards = 1024
	s := &Shards{deps: deps, census: &census{db: deps.Objects.DB, seats: map[string]seat{}}, heard: cache.NewLRUExpireCache(mostShards)}
	s.Store = object.NewTypedStore[core.Shard](deps.Objects, object.Bound(group.Group, "shards", deps.Identity),
		object.JSONCodec{Kind: group.WithKind("Shard")})
	s.byName = object.Projection(s.Store, func(shard *core.Shard) (*core.Shard, error) { return shard, nil })
	s.all = object.ListProjection(s.Store, func(all []*core.Shard) ([]*core.Shard, error) { return all, nil })
	kinds.SetStorageHooks(deps.Registry, s.Store, object.Hooks[core.Shard]{OnWrite: onWrite})
	kinds.SetAdmissionHooks(deps.Registry, s.Store, admissionchain.Hooks[core.Shard]{Validate: s.admit})
	countMethod.Serve(deps.Peers, s.countOn)
	roomMethod.Serve(deps.Peers, s.answerRoom)
	return s
}

func onWrite(_ *kv.Tx, _ logicalcluster.ID, old, next *core.Shard) error {
	completeAddresses(&next.Spec)
	showCordon(next)
	showNewLimits(old, next)
	return nil
}

func (s *Shards) admit(r *admissionchain.Request[core.Shard]) error {
	if r.Cluster != logicalcluster.Root && r.New != nil {
		return r.Forbid("Shards live in the root workspace")
	}
	if r.Cluster == logicalcluster.Root && r.New == nil {
		return s.admitRemoval(r)
	}
	if r.New == nil {
		return nil
	}
	if errs := validateLimits(r.New.Spec.ResourceLimits); len(errs) > 0 {
		return workspace.Invalid(r, errs...)
	}
	return nil
}

func completeAddresses(spec *core.ShardSpec) {
	spec.ExternalURL, spec.VirtualWorkspaceURL = cmp.Or(spec.ExternalURL, spec.BaseURL), cmp.Or(spec.VirtualWorkspaceURL, spec.BaseURL)
}

func showCordon(shard *core.Shard) {
	if _, closed := shard.Annotations[UnschedulableAnnotation]; closed {
		shard.Status.Conditions.MarkFalse(core.ShardSchedulable, "Cordoned",
			conditions.SeverityInfo, "It has the annotation "+UnschedulableAnnotation)
	} else {
		shard.Status.Conditions.MarkTrue(core.ShardSchedulable)
	}
}

// Own returns this server's Shard. While there is none, it makes one up from its addresses.
func (s *Shards) Own(r *kv.Reader) (*core.Shard, error) {
	name := s.deps.Peers.Self.Name
	shard, err := s.byName.Get(r, s.Store.Key(logicalcluster.Root, "", name))
	if err == nil && shard == nil {
		shard = &core.Shard{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: s.deps.Addresses}
		completeAddresses(&shard.Spec)
	}
	return shard, err
}

// All returns the Shards by name, whether or not a server stands behind each. They are shared: do not modify them.
func (s *Shards) All(r *kv.Reader) ([]*core.Shard, error) {
	return s.all.Get(r, s.Store.Resource.In(logicalcluster.Root, ""))
}

// Joined returns those of servers that have joined, with this one's first.
func (s *Shards) Joined(r *kv.Reader) ([]*core.Shard, error) {
	own, err := s.Own(r)
	if err != nil || s.deps.Peers.Alone() {
		return []*core.Shard{own}, err
	}
	all, err := s.All(r)
	joined, present := []*core.Shard{own}, s.deps.Peers.MemberList().Present()
	for _, shard := range all {
		if shard.Name != own.Name && slices.Contains(present, shard.Name) {
			joined = append(joined, shard)
		}
	}
	return joined, err
}

// Register gives a server's Shard its present addresses and the labels of its flag, in the root. All else stays as admins have set it.
func (s *Shards) Register(tx *kv.Tx, name string, spec core.ShardSpec, labels map[string]string) error {
	shard, err := s.Store.Get(&tx.Reader, logicalcluster.Root, "", name)
	if err != nil {
		return err
	}
	if shard == nil {
		shard = &core.Shard{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	if spec.ExternalURL == "" && name != joinfile.Root.Name {
		// If users are sent to a proxy for the root, they are for its members too.
		root, err := s.Own(&tx.Reader)
		if err != nil {
			return err
		}
		if root.Spec.ExternalURL != root.Spec.BaseURL {
			spec.ExternalURL = root.Spec.ExternalURL
		}
	}
	spec.ResourceLimits = shard.Spec.ResourceLimits
	shard.Spec = spec
	for key, value := range labels {
		object.Label(shard, key, value)
	}
	shard.Status.Conditions.MarkTrue(core.ShardReady)
	object.Label(shard, nameLabel, name)
	return s.Store.Put(tx, logicalcluster.Root, shard)
}

const nameLabel = "name"

// ValidateLabels checks those that a server wants on its Shard.
func ValidateLabels(labels map[string]string) error {
	if _, set := labels[nameLabel]; set {
		return errors.New("the label name is always the shard's name")
	}
	return metavalidation.ValidateLabels(labels, field.NewPath("labels")).ToAggregate()
}
