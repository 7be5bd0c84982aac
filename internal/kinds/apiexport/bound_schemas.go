package apiexport

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// BoundSchemas are the schemas by which a workspace's bindings served their resources at one revision.
type BoundSchemas struct {
	Revision int64
	// All are ordered by name. No two share one, since that has the resource's name in it.
	All []BoundSchema
	// Published are the keys of the published exports that the bindings point at.
	Published []kv.Key
}

// BoundSchema is comparable, and equal only for the same content.
type BoundSchema struct {
	Name string
	UID  types.UID

	ref      exportRef
	hash     string
	internal bool
}

// BoundSchemasAt reads only this shard's keys. Revision zero is the present.
func (s *Kinds) BoundSchemasAt(r *kv.Reader, id logicalcluster.ID, revision int64) (*BoundSchemas, error) {
	bindings, err := r.Page(s.Bindings.Resource.In(id, ""), kv.PageOptions{Revision: revision})
	if err != nil {
		return nil, err
	}
	found := &BoundSchemas{Revision: bindings.Revision}
	stored, err := entryAt(r, s.deps.Clusters.Key(id), found.Revision)
	if stored == nil {
		return found, err
	}
	lc, err := s.deps.Clusters.Store.Decode(r.Context(), stored)
	if err != nil {
		return nil, err
	}
	workspace, err := directory.Describe(lc)
	if err != nil {
		return nil, err
	}
	for i := range bindings.Entries {
		binding, err := s.Bindings.Decode(r.Context(), &bindings.Entries[i])
		if err != nil {
			return nil, err
		}
		if err := found.add(r, workspace, binding); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(found.All, func(a, b BoundSchema) int { return strings.Compare(a.Name, b.Name) })
	return found, nil
}

func (b *BoundSchemas) add(r *kv.Reader, workspace *directory.Info, binding *apis.APIBinding) error {
	pin := pinOf(binding)
	b.Published = append(b.Published, pin.key())
	stored, err := entryAt(r, pin.key(), b.Revision)
	if stored == nil {
		return err
	}
	var published publishedExport
	if err := json.Unmarshal(stored.Value, &published); err != nil {
		return fmt.Errorf("the published export %s is damaged: %w", pin.name, err)
	}
	for _, exported := range published.Resources {
		if workspace.Owners[exported.resource()].Binding == binding.Name {
			b.All = append(b.All, BoundSchema{exported.SchemaName, exported.SchemaUID, pin, exported.Hash, exported.Outline.Internal})
		}
	}
	return nil
}

func entryAt(r *kv.Reader, key kv.Key, revision int64) (*kv.Entry, error) {
	page, err := r.Page(key, kv.PageOptions{Revision: revision})
	if err != nil || len(page.Entries) == 0 {
		return nil, err
	}
	if err := page.Entries[0].Err(); err != nil {
		return nil, err
	}
	return &page.Entries[0], nil
}

// Load makes the APIResourceSchema again from its published definition, at a revision at which it was bound.
// It also returns the size of that. The address of a conversion webhook is the provider's secret, and is left out.
func (b BoundSchema) Load(r *kv.Reader, revision int64) (_ *apisv1alpha1.APIResourceSchema, bytes int, _ error) {
	blob, err := entryAt(r, b.ref.blobs().Key(b.hash), revision)
	if blob == nil {
		return nil, 0, cmp.Or(err, fmt.Errorf("the definition of %s is missing from the store", b.Name))
	}
	definition, err := customresource.Source(blob.Value).Definition()
	if err != nil {
		return nil, 0, err
	}
	definition.Internal = b.internal
	made, err := SchemaOf(definition)
	if err != nil {
		return nil, 0, err
	}
	made.SetGroupVersionKind(apisv1alpha1.SchemeGroupVersion.WithKind("APIResourceSchema"))
	made.Name, made.UID, made.ResourceVersion = b.Name, b.UID, strconv.FormatInt(blob.Revision, 10)
	object.Annotate(made, core.ClusterAnnotation, string(b.ref.cluster))
	made.Spec.NameValidation = cmp.Or(definition.NameValidation, "DNS1123Subdomain")
	if conversion := definition.Spec.Conversion; conversion != nil && len(made.Spec.Versions) > 1 {
		made.Spec.Conversion = &apisv1alpha1.Conversion{Strategy: conversion.Strategy}
	}
	return made, len(blob.Value), nil
}
