package inputlimit

import (
	"fmt"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxDefaults bounds the Footprint that defaults may add to one object. A default is copied into each item of a list, so they multiply.
const maxDefaults = 32 << 20

// Defaults applies those of a schema, if they fit. Nil is a schema that has none.
type Defaults struct {
	schema *structural.Structural
	// own is the Footprint of the schema's default with all those inside it, or zero.
	own               int64
	properties        map[string]*Defaults
	items, additional *Defaults
}

// NewDefaults takes a schema that no longer changes.
func NewDefaults(schema *structural.Structural) *Defaults {
	if schema == nil {
		return nil
	}
	d := &Defaults{schema: schema, items: NewDefaults(schema.Items), properties: map[string]*Defaults{}}
	if schema.AdditionalProperties != nil {
		d.additional = NewDefaults(schema.AdditionalProperties.Structural)
	}
	for name, property := range schema.Properties {
		if below := NewDefaults(&property); below != nil {
			d.properties[name] = below
		}
	}
	if value := schema.Default.Object; value != nil {
		d.own = Footprint(value) + d.growth(value)
	} else if d.items == nil && d.additional == nil && len(d.properties) == 0 {
		return nil
	}
	return d
}

// Check refuses an object that the defaults would make too large.
func (d *Defaults) Check(object map[string]any) error {
	if d.growth(object) > maxDefaults {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the defaults of the schema would add more than %d MiB to the object",
			maxDefaults>>20))
	}
	return nil
}

// Complete reports that Apply would add nothing. It misses that if a nullable field with a default is null.
func (d *Defaults) Complete(object map[string]any) bool { return d.growth(object) == 0 }

// Apply leaves an object as it is if Check refuses it.
func (d *Defaults) Apply(object map[string]any) {
	if growth := d.growth(object); growth > 0 && growth <= maxDefaults {
		defaulting.Default(object, d.schema)
	}
}

// growth stops counting beyond maxDefaults. Nil is a value that is absent or null.
func (d *Defaults) growth(value any) (size int64) {
	if d == nil {
		return 0
	}
	fits := func(more int64) bool {
		size += more
		return size <= maxDefaults
	}
	switch value := value.(type) {
	case nil:
		return d.own
	case []any:
		for _, item := range value {
			if d.items == nil || !fits(d.items.growth(item)) {
				break
			}
		}
	case map[string]any:
		for name, property := range d.properties {
			if !fits(property.growth(value[name])) {
				return size
			}
		}
		if d.additional != nil {
			for _, field := range value {
				if !fits(d.additional.growth(field)) {
					break
				}
			}
		}
	}
	return size
}
