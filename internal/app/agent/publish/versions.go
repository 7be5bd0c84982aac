package publish

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/version"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/schemadiff"
)

// selectVersions gives a CRD the versions to publish, in a slice of its own, and the conversion between them.
func selectVersions(crd *crdtypes.Spec, builtIn bool, spec *v1alpha1.PublishedResourceSpec) (notes []string, err error) {
	sourceStorage, barrier := crd.StorageVersion(), conversionBarrier(crd, builtIn, &spec.Projection)
	if crd.Versions, err = namedVersions(crd.Versions, &spec.Resource); err != nil {
		return nil, err
	}
	for i := range crd.Versions {
		if v := &crd.Versions[i]; crd.PreserveUnknownFields || v.Schema == nil || v.Schema.OpenAPIV3Schema == nil {
			v.Schema = anyFields()
			notes = append(notes, v.Name+" is published without validation, since its CRD keeps unknown fields")
		}
	}
	crd.PreserveUnknownFields = false
	storage := chooseStorage(crd.Versions)
	differs := func(v crdtypes.Version) bool { return !equality.Semantic.DeepEqual(v.Schema, storage.Schema) }
	if barrier != "" && slices.ContainsFunc(crd.Versions, differs) {
		if len(spec.Resource.Versions) > 0 {
			return nil, fault.Problemf(ConversionUnavailable,
				"the schemas of %s differ, and %s: choose one in resource.versions", namesOf(crd.Versions), barrier)
		}
		notes = append(notes, fmt.Sprintf("only %s is published, since the schemas of %s differ, and %s",
			storage.Name, namesOf(crd.Versions), barrier))
		crd.Versions = []crdtypes.Version{storage}
	}
	if barrier == "" && len(crd.Versions) > 1 && len(crd.WebhookURLs()) > 0 {
		return notes, nil
	}
	crd.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	for _, v := range crd.Versions {
		lost := schemadiff.Lost(*v.Schema.OpenAPIV3Schema, *storage.Schema.OpenAPIV3Schema)
		if len(lost) == 0 {
			continue
		}
		loss := fmt.Sprintf("objects are stored as %s, which has no place for these fields of %s: %s", storage.Name, v.Name, summary(lost))
		if storage.Name != sourceStorage {
			return nil, fault.Problemf(ConversionUnavailable, "%s. Choose one version in resource.versions", loss)
		}
		notes = append(notes, "as in the cluster, "+loss)
	}
	return notes, nil
}

// conversionBarrier says why a workspace cannot convert objects as the cluster does. It is empty if it can.
func conversionBarrier(crd *crdtypes.Spec, builtIn bool, projection *v1alpha1.Projection) string {
	differs := func(projected, source string) bool { return projected != "" && projected != source }
	renames := differs(projection.Group, crd.Group) || differs(projection.Kind, crd.Names.Kind)
	for from, to := range projection.Versions {
		renames = renames || differs(to, from)
	}
	switch {
	case builtIn:
		return "only the cluster can convert a built-in kind"
	case crd.Conversion == nil || crd.Conversion.Strategy != apiextensionsv1.WebhookConverter:
		return ""
	case len(crd.WebhookURLs()) == 0:
		return "the conversion webhook is behind a Service, which workspaces cannot reach"
	case renames:
		return "the conversion webhook does not know the projected names"
	}
	return ""
}

// namedVersions returns those that the resource names, or else all that are served. There is at least one.
func namedVersions(all []crdtypes.Version, resource *v1alpha1.SourceResource) ([]crdtypes.Version, error) {
	named := resource.Versions
	if resource.Version != "" {
		if len(named) > 0 {
			return nil, fault.Problemf(InvalidVersions, "resource has both version and versions: keep one")
		}
		named = []string{resource.Version}
	}
	served := slices.DeleteFunc(slices.Clone(all), func(v crdtypes.Version) bool { return !v.Served })
	if len(served) == 0 {
		return nil, fault.Problemf(KindNotFound, "the cluster serves no version of %s", resource.Kind)
	}
	for _, name := range named {
		if indexOfVersion(served, name) < 0 {
			return nil, fault.Problemf(InvalidVersions, "the cluster serves %s in %s, and not in %q",
				resource.Kind, namesOf(served), name)
		}
	}
	return slices.DeleteFunc(served, func(v crdtypes.Version) bool { return len(named) > 0 && !slices.Contains(named, v.Name) }), nil
}

// chooseStorage returns the storage version. If there is none, it makes it the one that clients prefer.
func chooseStorage(versions []crdtypes.Version) crdtypes.Version {
	best := 0
	for i, v := range versions {
		if v.Storage {
			return v
		}
		if version.CompareKubeAwareVersionStrings(v.Name, versions[best].Name) > 0 {
			best = i
		}
	}
	versions[best].Storage = true
	return versions[best]
}

func anyFields() *apiextensionsv1.CustomResourceValidation {
	return &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &props{Type: "object", XPreserveUnknownFields: new(true)}}
}

func indexOfVersion(versions []crdtypes.Version, name string) int {
	return slices.IndexFunc(versions, func(v crdtypes.Version) bool { return v.Name == name })
}

func namesOf(versions []crdtypes.Version) string {
	var names []string
	for _, v := range versions {
		names = append(names, v.Name)
	}
	return strings.Join(names, ", ")
}

// summary lists as many items as fit in the message of a condition.
func summary(items []string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
	}
	return strings.Join(items, "; ")
}
