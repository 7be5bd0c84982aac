package customresource

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// headerHashLength is enough of the hash to tell a resource's own schemas apart.
const headerHashLength = 16

// codec stores the objects that one version of a definition serves.
type codec struct {
	shape   *shape
	version string
	hash    string
}

func (c codec) Encode(obj runtime.Object) (object.Value, error) {
	given := obj.(*unstructured.Unstructured)
	if err := c.shape.checkConvertible(given); err != nil {
		return object.Value{}, err
	}
	header := object.Header{Encoding: object.JSON, Version: c.shape.Spec.StorageVersion(), SchemaHash: c.hash, Complete: true}
	if given.GroupVersionKind() == c.shape.kind(header.Version) && c.shape.conforms(given) &&
		c.shape.defaultsOf(given).Complete(given.Object) {
		data, err := jsontree.Encode(given.Object)
		return object.Value{Header: header, Data: data}, err
	}
	// Admission may have added what the schema does not know.
	stored, err := c.convert(given.DeepCopy(), header.Version)
	if err != nil {
		return object.Value{}, err
	}
	if err := cmp.Or(c.shape.defaultsOf(stored).Check(stored.Object), c.shape.defaultsOf(given).Check(given.Object)); err != nil {
		return object.Value{}, err
	}
	data, err := jsontree.Encode(stored.Object)
	// What is stored without a default, as a new object's status is, gets the default of the day on each read.
	before := countValues(stored.Object)
	c.shape.Default(stored)
	header.Complete = countValues(stored.Object) == before
	return object.Value{Header: header, Data: data}, err
}

// countValues leaves out nulls, which a default may replace.
func countValues(value any) (count int) {
	switch value := value.(type) {
	case nil:
		return 0
	case map[string]any:
		for _, field := range value {
			count += countValues(field)
		}
	case []any:
		for _, item := range value {
			count += countValues(item)
		}
	}
	return count + 1
}

// Verbatim implements object.VerbatimCodec.
func (c codec) Verbatim(header object.Header) bool {
	return header.SchemaHash == c.hash && header.Version == c.version
}

func (c codec) Decode(stored *object.Stored, into runtime.Object) error {
	u, err := c.shape.read(stored, c.hash)
	if err == nil && u.GroupVersionKind().Version != c.version {
		u, err = c.convert(u, c.version)
	}
	if err == nil {
		into.(*unstructured.Unstructured).Object = u.Object
	}
	return err
}

// read returns an object in the version in which it is stored. It is pruned unless it was written under the schema with that hash.
func (s *shape) read(stored *object.Stored, hash string) (*unstructured.Unstructured, error) {
	u := &unstructured.Unstructured{Object: jsontree.Decode(stored.Data)}
	if u.Object == nil {
		if err := utiljson.Unmarshal(stored.Data, &u.Object); err != nil {
			return nil, err
		}
	}
	if stored.SchemaHash != hash {
		// The kind may have been renamed. An object whose version is gone shows what the storage version has a place for.
		version := stored.Version
		if s.schemas[version] == nil {
			version = s.Spec.StorageVersion()
		}
		u.SetGroupVersionKind(s.kind(version))
		if _, err := s.conform(u, repair); err != nil {
			return nil, err
		}
	}
	s.Default(u)
	return u, nil
}

// convert moves an object to a version and prunes it there. It may change u.
func (c codec) convert(u *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	if kind := c.shape.kind(version); u.GroupVersionKind() != kind {
		converted, err := c.shape.unsafe.ConvertToVersion(u, kind.GroupVersion())
		if err != nil {
			return nil, err
		}
		var ok bool
		if u, ok = converted.(*unstructured.Unstructured); !ok {
			return nil, fmt.Errorf("conversion to %s gave a %T", version, converted)
		}
	}
	_, err := c.shape.conform(u, prune)
	return u, err
}
