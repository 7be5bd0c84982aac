package apiexport

import (
	"cmp"
	"fmt"
	"path"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	corev1alpha1 "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// sampledObjects bounds those of one consumer and resource that are read for the versions in which they were written.
const sampledObjects = 200

// Pinned names an export as its bindings do. Shards send it as JSON.
type Pinned struct {
	Cluster  logicalcluster.ID `json:"cluster"`
	Name     string            `json:"name"`
	Identity string            `json:"identity"`
}

// ConsumerIndex has the key <cluster>/<binding> for each binding to an export on this shard.
func ConsumerIndex(export Pinned) kv.Prefix {
	return exportRef{export.Identity, export.Cluster, export.Name}.consumers()
}

// DescribeConsumer tells only what the export's virtual workspace would. It returns nil for a binding that is gone, or to another export.
func (s *Kinds) DescribeConsumer(r *kv.Reader, export Pinned, id logicalcluster.ID, name string) (*report.Consumer, error) {
	binding, err := s.Bindings.Get(r, id, "", name)
	if err != nil || binding == nil || pinOf(binding) != (exportRef{export.Identity, export.Cluster, export.Name}) {
		return nil, err
	}
	consumer := &report.Consumer{
		Cluster: string(id), Path: cmp.Or(binding.Annotations[corev1alpha1.PathAnnotation], string(id)), Binding: name,
		Phase: string(binding.Status.Phase), Created: binding.CreationTimestamp.UTC(),
	}
	if object.Terminating(binding) {
		consumer.Phase = "Terminating"
	}
	for _, asked := range binding.Status.ExportPermissionClaims {
		claim := report.ClaimAnswer{Name: schema.GroupResource{Group: asked.Group, Resource: asked.Resource}.String(),
			State: report.Unanswered}
		for _, answer := range binding.Spec.PermissionClaims {
			if answer.Group == asked.Group && answer.Resource == asked.Resource && answer.IdentityHash == asked.IdentityHash {
				claim.State = string(answer.State)
			}
		}
		consumer.Claims = append(consumer.Claims, claim)
	}
	for _, bound := range binding.Status.BoundResources {
		resource := object.Bound(bound.Group, bound.Resource, export.Identity)
		used := report.ConsumedResource{
			Name: resource.GroupResource().String(), Schema: bound.Schema.Name, StoredVersions: bound.StorageVersions,
		}
		if err := s.countObjects(r, resource.In(id, ""), &used); err != nil {
			return nil, err
		}
		consumer.Resources = append(consumer.Resources, used)
	}
	return consumer, nil
}

func (s *Kinds) countObjects(r *kv.Reader, objects kv.Prefix, into *report.ConsumedResource) error {
	page, err := r.Page(objects, kv.PageOptions{Limit: sampledObjects})
	if err != nil {
		return err
	}
	written := sets.New[string]()
	for i := range page.Entries {
		stored, err := s.deps.Objects.Open(r.Context(), &page.Entries[i])
		if err != nil {
			return err
		}
		meta, err := stored.Meta()
		if err != nil {
			return err
		}
		for _, entry := range meta.ManagedFields {
			// A client can put any text there.
			if version := path.Base(entry.APIVersion); entry.Subresource == "" && len(validation.IsDNS1035Label(version)) == 0 {
				written.Insert(version)
			}
		}
	}
	into.Objects, into.Sampled, into.WrittenVersions = int64(len(page.Entries)), page.More, sets.List(written)
	if page.More {
		into.Objects, err = r.Count(objects, kv.PageOptions{})
	}
	return err
}

// DescribeOffer returns nil for an export that has not been published. Without withDescriptions, it reads no schema.
func (s *Kinds) DescribeOffer(r *kv.Reader, id logicalcluster.ID, name string, withDescriptions bool) (*report.Offer, error) {
	export, err := s.Export(r, id, name)
	if err != nil || export == nil || export.Status.IdentityHash == "" {
		return nil, err
	}
	ref := exportRef{export.Status.IdentityHash, id, name}
	published, err := s.published.Get(r, ref.key())
	if err != nil || published == nil {
		return nil, err
	}
	offer := &report.Offer{
		Cluster: string(id), Path: cmp.Or(export.Annotations[corev1alpha1.PathAnnotation], string(id)), Name: name,
		Description: brief(export.Annotations["kubernetes.io/description"]), Claims: published.Claims,
	}
	for _, exported := range published.Resources {
		if exported.Dropped || exported.Outline.Internal {
			continue
		}
		offered := report.OfferedResource{Name: exported.resource().String(), Kind: exported.Outline.Spec.Names.Kind}
		for _, version := range exported.Outline.Spec.Versions {
			if version.Served {
				offered.Versions = append(offered.Versions, version.Name)
			}
		}
		if withDescriptions {
			if offered.Description, err = ref.description(r, &exported); err != nil {
				return nil, err
			}
		}
		offer.Resources = append(offer.Resources, offered)
	}
	return offer, nil
}

// description returns that of the schema of the storage version.
func (e exportRef) description(r *kv.Reader, o *exportedResource) (string, error) {
	definition, err := e.definition(r, o)
	if definition == nil {
		return "", err
	}
	for _, version := range definition.Spec.Versions {
		if version.Storage && version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			return brief(version.Schema.OpenAPIV3Schema.Description), nil
		}
	}
	return "", nil
}

func brief(description string) string { return fmt.Sprintf("%.1000s", description) }
