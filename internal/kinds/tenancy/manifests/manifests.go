package manifests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// An object that comes from a type's manifests has tenancy.ManifestOfAnnotation, and the hash of its
// manifest. A namespace that only holds such objects has no hash: it cannot go, but is otherwise the tenant's.
const manifestHashAnnotation = "internal.tenancy.kcp.io/manifest-hash"

var namespaceKind = corev1.SchemeGroupVersion.WithKind("Namespace")

// manifestKinds are in the order in which their objects are written: each after those that it refers to.
var manifestKinds = []schema.GroupVersionKind{
	namespaceKind,
	corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	corev1.SchemeGroupVersion.WithKind("ResourceQuota"),
	registrationv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicy"),
	registrationv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicyBinding"),
	registrationv1.SchemeGroupVersion.WithKind("MutatingAdmissionPolicy"),
	registrationv1.SchemeGroupVersion.WithKind("MutatingAdmissionPolicyBinding"),
	rbacv1.SchemeGroupVersion.WithKind("ClusterRole"),
	rbacv1.SchemeGroupVersion.WithKind("Role"),
	rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"),
	rbacv1.SchemeGroupVersion.WithKind("RoleBinding"),
}

// manifestIndex has the key <cluster>/<the object's key> for each object that belongs to a type.
var manifestIndex = kv.Indexes.In("manifest")

// Deps are what the package is given.
type Deps struct {
	Objects  *object.Store
	Jobs     *jobs.Queue
	Copies   *replication.Replicator
	Clusters *directory.Directory
	Core     *corekinds.Kinds
	Types    *workspacetype.Types
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// CheckWrite holds an object to its tenant's limits.
	CheckWrite func(ctx context.Context, old, next *object.Stored) error
	// Kinds must have the manifestKinds already.
	Kinds *builtin.Registry
}

// Manifests keeps the objects that types give their workspaces.
type Manifests struct {
	deps Deps
	// order gives each of the manifestKinds' resources its place among them.
	order map[object.Resource]int

	applying, extending, spreading jobs.Kind
}

// New registers the jobs.
func New(deps Deps) *Manifests {
	m := &Manifests{deps: deps, order: map[object.Resource]int{}}
	for i, kind := range manifestKinds {
		m.order[deps.Kinds.Writer(kind).Resource] = i
	}
	m.applying = deps.Jobs.Register("manifests", m.apply)
	m.extending = deps.Jobs.Register("bases", m.findBases)
	m.spreading = deps.Jobs.Register("type-manifests", m.spread)
	return m
}

// Resources returns those that a manifest can have.
func (m *Manifests) Resources() []object.Resource { return slices.Collect(maps.Keys(m.order)) }

// Index returns the key of an object of those resources if it belongs to a type.
func (m *Manifests) Index(stored *object.Stored) ([]kv.Key, error) {
	meta, err := stored.Meta()
	if err != nil || meta.Annotations[tenancy.ManifestOfAnnotation] == "" {
		return nil, err
	}
	return []kv.Key{manifestIndex.In(string(stored.Cluster)).Key(kv.Objects.Split(stored.Key())...)}, nil
}

// manifest is one object that a type asks for, with its defaults.
type manifest struct {
	object.Object
	writer *builtin.Writer
	hash   string
	of     workspacetype.ID
}

func (m *manifest) ref(id logicalcluster.ID) object.Ref {
	return m.writer.Resource.Ref(id, m.GetNamespace(), m.GetName())
}

// decode refuses unknown fields.
func (m *Manifests) decode(raw runtime.RawExtension) (*manifest, error) {
	kind, err := json.DefaultMetaFactory.Interpret(raw.Raw)
	if err != nil {
		return nil, errors.New("must be an object with an apiVersion and a kind")
	}
	if !slices.Contains(manifestKinds, *kind) {
		return nil, fmt.Errorf("a type cannot carry the kind %.100q of %.100q: only Namespaces, ConfigMaps, ResourceQuotas, roles, "+
			"admission policies and the bindings of both, in their version v1", kind.Kind, kind.GroupVersion())
	}
	scheme := m.deps.Kinds.Scheme
	obj, _, err := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme, scheme,
		json.SerializerOptions{Strict: true}).Decode(raw.Raw, nil, nil)
	if err != nil {
		return nil, err
	}
	scheme.Default(obj)
	return &manifest{Object: obj.(object.Object), writer: m.deps.Kinds.Writer(*kind), hash: kv.Hash(string(raw.Raw))}, nil
}

func sameManifest(a, b runtime.RawExtension) bool { return slices.Equal(a.Raw, b.Raw) }
