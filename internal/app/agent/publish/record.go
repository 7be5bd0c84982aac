package publish

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// recordPrefix and an agent's name make the annotation of the export that holds that agent's record.
const recordPrefix = "entries." + v1alpha1.Domain + "/"

// record says which parts of an export are one agent's.
type record struct {
	// Entries are by the name of their PublishedResource. One that has outlived its projection has a key with a slash.
	Entries map[string]entry `json:"entries"`
	// Added are the verbs that the entries need and the provider has not claimed, with the selector that the agent chose.
	Added []apis.PermissionClaim `json:"added,omitempty"`
}

// entry is one resource that the agent has put in the export.
type entry struct {
	Schema   string                 `json:"schema"`
	Source   Endpoint               `json:"source"`
	Exported Endpoint               `json:"exported"`
	Claims   []apis.PermissionClaim `json:"claims,omitempty"`
}

func (e entry) resource() schema.GroupResource { return e.Exported.Resource.GroupResource() }

// draft is a copy of an export that is being edited, with its records decoded.
type draft struct {
	*apis.APIExport
	agent  string
	own    record
	others map[string]record // by agent
}

func newDraft(export *apis.APIExport, agent string) (*draft, error) {
	d := &draft{APIExport: export.DeepCopy(), agent: agent, own: record{Entries: map[string]entry{}}, others: map[string]record{}}
	for key, value := range export.Annotations {
		owner, isRecord := strings.CutPrefix(key, recordPrefix)
		if !isRecord {
			continue
		}
		var decoded record
		if err := json.Unmarshal([]byte(value), &decoded); err != nil {
			return nil, fmt.Errorf("the annotation %s of the export %s is malformed: %w", key, export.Name, err)
		}
		if owner != agent {
			d.others[owner] = decoded
		} else if decoded.Entries != nil {
			d.own = decoded
		}
	}
	return d, nil
}

// finish brings the claims and the annotation in line with the entries.
func (d *draft) finish() error {
	if err := d.settleClaims(); err != nil {
		return err
	}
	if len(d.own.Entries) == 0 {
		delete(d.Annotations, recordPrefix+d.agent)
		return nil
	}
	encoded, err := json.Marshal(d.own)
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, recordPrefix+d.agent, string(encoded))
	return err
}

// holder returns the key of the agent's entry for a resource, or "".
func (d *draft) holder(resource schema.GroupResource) string {
	for key, held := range d.own.Entries {
		if held.resource() == resource {
			return key
		}
	}
	return ""
}

func (d *draft) indexOf(resource schema.GroupResource) int {
	return slices.IndexFunc(d.Spec.Resources, func(r apis.ResourceSchema) bool {
		return r.Group == resource.Group && r.Name == resource.Resource
	})
}

// listed returns the name of the schema that the export has for a resource, or "".
func (d *draft) listed(resource schema.GroupResource) string {
	if i := d.indexOf(resource); i >= 0 {
		return d.Spec.Resources[i].Schema
	}
	return ""
}

// put gives an entry to a PublishedResource. One that it had for another resource stays under a key of its own.
func (d *draft) put(name string, next entry) {
	resource := next.resource()
	delete(d.own.Entries, d.holder(resource))
	if old, had := d.own.Entries[name]; had {
		d.own.Entries[name+"/"+old.resource().String()] = old
	}
	d.own.Entries[name] = next
	if i := d.indexOf(resource); i >= 0 {
		d.Spec.Resources[i].Schema = next.Schema
		return
	}
	d.Spec.Resources = append(d.Spec.Resources, apis.ResourceSchema{
		Group: resource.Group, Name: resource.Resource, Schema: next.Schema, Storage: apis.ResourceStorage{CRD: &apis.CRDStorage{}},
	})
}

// remove forgets an entry. Its resource stays in the export if someone else has given it another schema.
func (d *draft) remove(key string) {
	old, had := d.own.Entries[key]
	delete(d.own.Entries, key)
	if had {
		d.Spec.Resources = slices.DeleteFunc(d.Spec.Resources, func(r apis.ResourceSchema) bool { return r.Schema == old.Schema })
	}
}
