package customresource

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/version"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/resources/printercolumns"
)

// PathSegmentNames is the NameValidation that allows any name that fits in a URL.
const PathSegmentNames = "PathSegmentName"

// Definition is all that decides how a resource is served. It is stored for
// exports, so fields may be added, with omitempty, but never changed.
type Definition struct {
	Spec crdtypes.Spec `json:"spec"`
	// NameValidation is empty for the usual DNS subdomain names.
	NameValidation string `json:"nameValidation,omitempty"`
	// SecretWebhook keeps the address of the conversion webhook out of errors: it is another tenant's.
	SecretWebhook bool `json:"secretWebhook,omitempty"`
	// TrustedWebhook says that an administrator of the server has written the conversion webhook.
	TrustedWebhook bool `json:"trustedWebhook,omitempty"`
	// Conversions are those of the schema's APIConversion.
	Conversions []apis.APIVersionConversion `json:"conversions,omitempty"`
	// Internal is kept in an Outline, but not in a Source: changing it compiles nothing and ends no watch.
	Internal bool `json:"internal,omitempty"`
}

// Annotate applies the annotations of the CRD or APIResourceSchema that the definition is made from.
func (d *Definition) Annotate(annotations map[string]string) {
	d.Internal = annotations[crdtypes.InternalAnnotation] == "true"
	d.TrustedWebhook = egress.Trusted(annotations)
	d.Spec.Versions = printercolumns.Override(d.Spec.Versions, annotations)
}

// Source is a Definition as JSON.
type Source []byte

// Source encodes the definition.
func (d *Definition) Source() (Source, error) {
	compiled := *d
	compiled.Internal = false
	return json.Marshal(compiled)
}

// Hash identifies the definition by its content.
func (s Source) Hash() string {
	sum := sha256.Sum256(s)
	return hex.EncodeToString(sum[:])
}

// Definition decodes the source.
func (s Source) Definition() (*Definition, error) {
	d := &Definition{}
	return d, utiljson.Unmarshal(s, d)
}

// Outline returns a small copy that is enough for Describe.
func (d *Definition) Outline() Definition {
	outline := *d
	outline.Spec.Conversion, outline.Spec.Versions, outline.Conversions, outline.SecretWebhook, outline.TrustedWebhook = nil,
		nil, nil, false, false
	for _, v := range d.Spec.Versions {
		v.Schema, v.AdditionalPrinterColumns, v.SelectableFields = nil, nil, nil
		outline.Spec.Versions = append(outline.Spec.Versions, v)
	}
	return outline
}

var (
	// The order is the one in which kube-apiserver lists them for custom resources.
	resourceVerbs    = []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"}
	subresourceVerbs = []string{"get", "patch", "update"}
	scaleKind        = autoscalingv1.SchemeGroupVersion.WithKind("Scale")
)

// Describe describes the resource whose full definition has the hash.
func (d *Definition) Describe(hash string) *descriptor.Description {
	description := &descriptor.Description{
		Group: d.Spec.Group, Names: d.Spec.Names, Namespaced: d.namespaced(),
		StorageVersion: d.Spec.StorageVersion(), Internal: d.Internal, Hash: hash,
	}
	for i := range d.Spec.Versions {
		v := &d.Spec.Versions[i]
		if !v.Served {
			continue
		}
		served := descriptor.Version{Name: v.Name, Verbs: resourceVerbs, Warning: d.deprecationWarning(v)}
		if v.Subresources != nil && v.Subresources.Status != nil {
			served.Subresources = append(served.Subresources, descriptor.Subresource{
				Name: "status", Kind: d.kind(v.Name), Verbs: subresourceVerbs,
			})
		}
		if v.Subresources != nil && v.Subresources.Scale != nil {
			served.Subresources = append(served.Subresources, descriptor.Subresource{
				Name: "scale", Kind: scaleKind, Verbs: subresourceVerbs,
			})
		}
		description.Versions = append(description.Versions, served)
	}
	return description
}

func (d *Definition) namespaced() bool { return d.Spec.Scope == apiextensionsv1.NamespaceScoped }

func (d *Definition) kind(version string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: d.Spec.Group, Version: version, Kind: d.Spec.Names.Kind}
}

func (d *Definition) resource(version string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: d.Spec.Group, Version: version, Resource: d.Spec.Names.Plural}
}

// deprecationWarning points at the best later version that is served and not deprecated, if there is one.
func (d *Definition) deprecationWarning(v *crdtypes.Version) string {
	if !v.Deprecated {
		return ""
	}
	if v.DeprecationWarning != nil {
		return *v.DeprecationWarning
	}
	best := v.Name
	for _, other := range d.Spec.Versions {
		if other.Served && !other.Deprecated && version.CompareKubeAwareVersionStrings(other.Name, best) > 0 {
			best = other.Name
		}
	}
	warning := fmt.Sprintf("%s %s is deprecated", d.kind(v.Name).GroupVersion(), d.Spec.Names.Kind)
	if best != v.Name {
		warning += fmt.Sprintf("; use %s %s", d.kind(best).GroupVersion(), d.Spec.Names.Kind)
	}
	return warning
}

// upstream returns a CRD for the libraries, which take nothing else. It has no
// name of the tenant's choosing, because they would label metrics with it.
func (d *Definition) upstream() *apiextensionsv1.CustomResourceDefinition {
	crd := (&crdtypes.CustomResourceDefinition{Spec: d.Spec}).Upstream()
	crd.Name = "custom"
	if crd.Spec.Conversion == nil {
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	}
	return crd
}
