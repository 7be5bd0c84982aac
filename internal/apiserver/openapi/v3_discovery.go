package openapi

import (
	"maps"
	"net/http"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	builtin "github.com/coppice-dev/coppice/internal/resources/builtin/openapi"
)

const schemasPrefix = "#/components/schemas/"

var versionModel = version.Info{}.OpenAPIModelName()

// describeDiscovery adds the one URL of a document that has no resources: "api", "apis", "apis/<group>" or "version".
func describeDiscovery(document *spec3.OpenAPI, name string) {
	id, purpose, model := "getAPIGroup", "The versions of this group.", metav1.APIGroup{}.OpenAPIModelName()
	switch name {
	case "api":
		id, purpose, model = "getCoreAPIVersions", "The versions of the core group.", metav1.APIVersions{}.OpenAPIModelName()
	case "apis":
		id, purpose, model = "getAPIVersions", "The groups, with their versions.", metav1.APIGroupList{}.OpenAPIModelName()
	case "version":
		id, purpose, model = "getCodeVersion", "The server's version.", versionModel
	}
	answer := &spec3.Response{ResponseProps: spec3.ResponseProps{Description: "OK", Content: map[string]*spec3.MediaType{
		"application/json": {MediaTypeProps: spec3.MediaTypeProps{Schema: spec.RefSchema(schemasPrefix + model)}},
	}}}
	document.Paths.Paths["/"+name+"/"] = &spec3.Path{PathProps: spec3.PathProps{Get: &spec3.Operation{OperationProps: spec3.OperationProps{
		OperationId: id, Description: purpose,
		Responses: &spec3.Responses{ResponsesProps: spec3.ResponsesProps{
			StatusCodeResponses: map[int]*spec3.Response{http.StatusOK: answer},
		}},
	}}}}
	maps.Copy(document.Components.Schemas, schemasOf(model))
}

// schemasOf returns a model with those that it refers to.
func schemasOf(model string) map[string]*spec.Schema {
	if model == versionModel {
		info := new(spec.Schema).Typed("object", "")
		for field := range reflect.TypeFor[version.Info]().Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			info.SetProperty(name, *spec.StringProperty())
		}
		return map[string]*spec.Schema{model: info}
	}
	known := builtin.Definitions(func(name string) spec.Ref { return spec.MustCreateRef(schemasPrefix + name) })
	schemas := map[string]*spec.Schema{}
	for wanted := []string{model}; len(wanted) > 0; wanted = wanted[1:] {
		if definition := known[wanted[0]]; schemas[wanted[0]] == nil {
			schemas[wanted[0]], wanted = &definition.Schema, append(wanted, definition.Dependencies...)
		}
	}
	return schemas
}
