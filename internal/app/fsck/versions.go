package fsck

import (
	"encoding/json"
	"slices"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Stranded is the fault of an object that its schema cannot read whole, or cannot move to the storage version.
const Stranded Fault = "stranded object"

// versionFacts hold the version of each custom object against the versions of its definition.
type versionFacts struct {
	stored map[kv.Key]string
	// crds has the definitions, and pins the exports, of the resources in each workspace, by where their objects lie.
	crds map[kv.Prefix]outline
	pins map[kv.Prefix]exportName
	// offers has the same for each export, by the resource's objects in all workspaces.
	offers map[exportName]map[kv.Prefix]outline
	// lossy has what migrations have left because they would have dropped a value.
	lossy map[kv.Key]migrationFailure
}

func newVersionFacts() versionFacts {
	return versionFacts{
		stored: map[kv.Key]string{}, crds: map[kv.Prefix]outline{}, pins: map[kv.Prefix]exportName{},
		offers: map[exportName]map[kv.Prefix]outline{}, lossy: map[kv.Key]migrationFailure{},
	}
}

type outline struct {
	Spec struct {
		Group    string
		Names    struct{ Plural string }
		Versions []versionName
	}
}

type versionName struct{ Name string }

type migrationFailure struct {
	Key            kv.Key
	Version, Cause string
	Lossy          bool
}

func (f *versionFacts) gatherObject(stored *object.Stored) error {
	switch {
	case !stored.Resource.IsBuiltIn():
		f.stored[stored.Key()] = stored.Version
	case stored.Resource == crds:
		var crd outline
		if err := json.Unmarshal(stored.Data, &crd); err != nil {
			return err
		}
		f.crds[object.Local(crd.Spec.Group, crd.Spec.Names.Plural).In(stored.Cluster, "")] = crd
	}
	return nil
}

func (f *versionFacts) gatherBinding(stored *object.Stored, binding *apis.APIBinding, pin exportName) {
	for _, bound := range binding.Status.BoundResources {
		f.pins[object.Bound(bound.Group, bound.Resource, pin[0]).In(stored.Cluster, "")] = pin
	}
}

func (f *versionFacts) gatherRecord(name exportName, value []byte) error {
	var record struct{ Offers []struct{ Outline outline } }
	err := json.Unmarshal(value, &record)
	f.offers[name] = map[kv.Prefix]outline{}
	for _, offer := range record.Offers {
		f.offers[name][object.Bound(offer.Outline.Spec.Group, offer.Outline.Spec.Names.Plural, name[0]).All()] = offer.Outline
	}
	return err
}

func (f *versionFacts) gatherJob(kind string, checkpoint []byte) error {
	if (kind != "migrate-crd" && kind != "migrate-export") || len(checkpoint) == 0 {
		return nil
	}
	var passes map[string]struct {
		Last struct{ First []migrationFailure }
	}
	err := json.Unmarshal(checkpoint, &passes)
	for _, pass := range passes {
		for _, failure := range pass.Last.First {
			if failure.Lossy {
				f.lossy[failure.Key] = failure
			}
		}
	}
	return err
}

func (c *checker) checkVersions() {
	f := &c.versions
	for key, version := range f.stored {
		ref := object.RefOf(key)
		place := ref.Resource.In(ref.Cluster, "")
		definition, known := f.crds[place]
		if ref.Resource.IsBound() {
			definition, known = f.offers[f.pins[place]][ref.Resource.All()]
		}
		if known && !slices.Contains(definition.Spec.Versions, versionName{version}) {
			c.report(Stranded, key, "it is stored as %s, which its schema no longer has: bring that version back, "+
				"with its conversion, until it has been migrated", version)
		} else if failure, left := f.lossy[key]; left && failure.Version == version {
			c.report(Stranded, key, "it is not migrated, since %s", failure.Cause)
		}
	}
}
