package customresource

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Compiler turns definitions into implementations, and shares each by its hash.
type Compiler struct {
	objects    *object.Store
	serverKeys descriptor.ServerKeys
	// The second factory is for definitions with a TrustedWebhook.
	converters, trustedConverters *conversion.CRConverterFactory
	mappings                      map[string]Mapping

	memo     kv.Memo[*compiled]
	compiles atomic.Int64
}

// NewCompiler returns a compiler. The clients call conversion webhooks.
func NewCompiler(objects *object.Store, serverKeys descriptor.ServerKeys, clients egress.Webhooks) (*Compiler, error) {
	converters, err := conversion.NewCRConverterFactory(egress.NoServices{}, clients.Tenants.Replace)
	if err != nil {
		return nil, err
	}
	trusted, err := conversion.NewCRConverterFactory(egress.NoServices{}, clients.Trusted.Replace)
	return &Compiler{objects: objects, serverKeys: serverKeys, converters: converters, trustedConverters: trusted}, err
}

// ErrOutdated means that the definition with the wanted hash has been replaced.
// Looking the resource up again finds its successor.
var ErrOutdated = errors.New("the schema has just been replaced")

// Get returns the implementation of the definition with that hash, and calls
// load only if it is not cached. load may return any other source, or none, if
// the wanted one is gone: the answer is then ErrOutdated.
func (c *Compiler) Get(r *kv.Reader, hash string, load func(*kv.Reader) (Source, error)) (descriptor.Implementation, error) {
	return c.memo.Get(r, hash, func(r *kv.Reader) (*compiled, int, error) {
		source, err := load(r)
		if err != nil {
			return nil, 0, err
		}
		if source.Hash() != hash {
			return nil, 0, ErrOutdated
		}
		definition, err := source.Definition()
		if err != nil {
			return nil, 0, err
		}
		c.compiles.Add(1)
		result := &compiled{Definition: definition, compiler: c, hash: hash}
		result.shape, result.endpoints = sync.OnceValues(result.newShape), sync.OnceValues(result.buildEndpoints)
		return result, compiledSize(source, len(definition.Spec.Versions)), nil
	})
}

// Compiles counts the definitions that have been loaded to be compiled.
func (c *Compiler) Compiles() int64 { return c.compiles.Load() }

// compiledSize estimates the heap that a definition takes once it has served a request.
func compiledSize(source Source, versions int) int {
	const perVersion, perByte, perProgram = 64 << 10, 30, 90 << 10
	programs := bytes.Count(source, []byte(`"rule":`)) + bytes.Count(source, []byte(`"expression":"`))
	return versions*perVersion + len(source)*perByte + programs*perProgram
}

// compiled builds its endpoints on the first request, since OpenAPI needs none of them.
type compiled struct {
	*Definition
	compiler  *Compiler
	hash      string
	shape     func() (*shape, error)
	endpoints func() (map[endpointKey]*descriptor.Endpoint, error)
}

type endpointKey struct{ version, subresource string }

func (c *compiled) Endpoint(version, subresource string) (*descriptor.Endpoint, error) {
	endpoints, err := c.endpoints()
	if err != nil {
		return nil, fmt.Errorf("cannot serve %s: %w", c.resource(version).GroupResource(), err)
	}
	return endpoints[endpointKey{version, subresource}], nil
}

// shape is what all versions of a definition share at run time.
type shape struct {
	*Definition
	props    map[string]*apiextensions.JSONSchemaProps
	schemas  map[string]*structural.Structural
	defaults map[string]*inputlimit.Defaults
	// The unsafe converter may change its input.
	safe, unsafe runtime.ObjectConvertor
}

func (c *compiled) newShape() (*shape, error) {
	s, err := c.parseSchemas()
	if err != nil {
		return nil, err
	}
	converters := c.compiler.converters
	if c.TrustedWebhook {
		converters = c.compiler.trustedConverters
	}
	if s.safe, s.unsafe, err = converters.NewConverter(c.upstream()); err != nil {
		return nil, err
	}
	return s, s.addMapping(c.compiler.mappings[c.hash])
}

// parseSchemas returns a shape that has no converters yet.
func (d *Definition) parseSchemas() (*shape, error) {
	s := &shape{
		Definition: d, props: map[string]*apiextensions.JSONSchemaProps{}, schemas: map[string]*structural.Structural{},
		defaults: map[string]*inputlimit.Defaults{},
	}
	for i := range d.Spec.Versions {
		if err := s.addVersion(&d.Spec.Versions[i]); err != nil {
			return nil, fmt.Errorf("version %s: %w", d.Spec.Versions[i].Name, err)
		}
	}
	return s, nil
}

func (s *shape) addVersion(v *crdtypes.Version) error {
	props, schema, err := v.Structural()
	if err != nil {
		return err
	}
	s.props[v.Name], s.schemas[v.Name] = props, schema
	err = defaulting.PruneDefaults(schema)
	s.defaults[v.Name] = inputlimit.NewDefaults(schema)
	return err
}
