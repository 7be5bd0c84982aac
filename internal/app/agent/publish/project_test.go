package publish

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatal(err)
	}
	return value
}

// proxies has the storage version v1 with the field size. The versions v2 and v1beta1 have the given fields, and v3 is not served.
func proxies(t *testing.T, conversion, inV2, inV1beta1 string) *crdtypes.CustomResourceDefinition {
	version := func(name, flags, field string) string {
		return fmt.Sprintf(`{name: %s, %s, schema: {openAPIV3Schema: {type: object, properties: {%s: {type: string}}}}}`,
			name, flags, field)
	}
	crd := decode[crdtypes.CustomResourceDefinition](t, fmt.Sprintf(`{spec: {group: example.io, scope: Namespaced, conversion: %s,
  names: {kind: Proxy, plural: proxies, shortNames: [px], categories: [all]}, versions: [%s, %s, %s, %s]}}`, conversion,
		version("v1beta1", "served: true", inV1beta1), version("v1", "served: true, storage: true", "size"),
		version("v2", "served: true", inV2), version("v3", "served: false", "size")))
	crd.Default()
	return crd
}

// outline marks the storage version with a star.
func outline(api *API, err error) string {
	if err != nil {
		return fault.ReasonOf(err, "error") + ": " + err.Error()
	}
	spec := api.Schema.Spec
	text := fmt.Sprint(spec.Names.Plural, ".", spec.Group, " ", spec.Names.Kind, " ",
		spec.Scope, spec.Names.ShortNames, spec.Names.Categories)
	for _, version := range spec.Versions {
		text += " " + version.Name
		if version.Storage {
			text += "*"
		}
	}
	if spec.Conversion != nil {
		text += " " + string(spec.Conversion.Strategy)
	}
	return fmt.Sprintf("%s from %s. %s", text, api.Source.Resource.Version, strings.Join(api.Notes, ". "))
}

func TestProjection(t *testing.T) {
	const webhook = `{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: %s}}`
	service, url := fmt.Sprintf(webhook, `{service: {name: a, namespace: b}}`), fmt.Sprintf(webhook, `{url: "https://hook.invalid"}`)
	alike, unlike := proxies(t, "null", "size", "size"), proxies(t, "null", "length", "size")
	behindService, behindURL := proxies(t, service, "length", "size"), proxies(t, url, "length", "size")
	for _, c := range []struct {
		crd        *crdtypes.CustomResourceDefinition
		spec, want string
	}{
		{alike, ``, "proxies.example.io Proxy Namespaced[px] [all] v1beta1 v1* v2 None from v1."},
		{alike, `projection: {group: shop.io, kind: Gate, scope: Cluster, shortNames: []}`, "gates.shop.io Gate Cluster[] [all]"},
		{alike, `projection: {kind: Sentry, plural: sentries, categories: [shop]}`, "sentries.example.io Sentry Namespaced[px] [shop]"},
		{alike, `resource: {versions: [v1beta1, v2]}`, "] v1beta1 v2* None from v2."},
		{alike, `resource: {version: v2}, projection: {version: v7}`, "] v7* from v2."},
		{alike, `projection: {versions: {v1: v2, v2: v1}}`, "] v1beta1 v2* v1 None from v1."},
		{alike, `resource: {version: v1, versions: [v1]}`, "InvalidVersions: resource has both"},
		{alike, `resource: {versions: [v3]}`, `InvalidVersions: the cluster serves Proxy in v1beta1, v1, v2, and not in "v3"`},
		{alike, `projection: {version: v7}`, "InvalidProjection: projection.version renames one version"},
		{alike, `projection: {version: v7, versions: {v1: v7}}`, "InvalidProjection: projection has both"},
		{alike, `projection: {versions: {v1: v2}}`, "InvalidProjection: two versions would be named v2"},
		{alike, `projection: {versions: {v9: v2}}`, `InvalidProjection: projection.versions renames "v9"`},
		{alike, `projection: {versions: {v1: stable}}`, "must be like v1"},
		{alike, `projection: {group: shop}`, "InvalidProjection: the schema proxies.shop would be invalid"},
		{alike, `projection: {group: tenancy.kcp.io}`, "is a workspace's own: set projection.group"},
		{alike, `projection: {group: shop.k8s.io}`, "proxies.shop.k8s.io Proxy"},
		{unlike, ``, "v1* v2 None from v1. as in the cluster, objects are stored as v1, which has no place for these fields of v2: length"},
		{unlike, `resource: {versions: [v1beta1, v2]}`, "ConversionUnavailable: objects are stored as v2"},
		{behindService, ``, "] v1* from v1. only v1 is published"},
		{behindService, `resource: {versions: [v1beta1, v1]}`, "] v1beta1 v1* None from v1."},
		{behindService, `resource: {versions: [v1, v2]}`, "ConversionUnavailable: the schemas of v1, v2 differ"},
		{behindService, `resource: {versions: [v2]}`, "] v2* from v2."},
		{proxies(t, service, "size", "size"), ``, "] v1beta1 v1* v2 None from v1."},
		{behindURL, `projection: {plural: gates}`, "] v1beta1 v1* v2 Webhook from v1."},
		{behindURL, `projection: {kind: Gate}`, "] v1* from v1. only v1 is published"},
	} {
		spec := decode[v1alpha1.PublishedResourceSpec](t, "{"+c.spec+"}")
		spec.Resource.Kind = "Proxy"
		if got := outline(project(c.crd, false, spec)); !strings.Contains(got, c.want) {
			t.Errorf("with {%s}\n got %s\nwant %s", c.spec, got, c.want)
		}
	}
}
