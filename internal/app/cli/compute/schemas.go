package compute

import (
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/util"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
	"github.com/coppice-dev/coppice/internal/resources/builtin/openapi"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

type props = apiextensionsv1.JSONSchemaProps

// stockKind is one kind of the default export.
type stockKind struct {
	resource   schema.GroupResource
	typed      util.OpenAPIModelNamer
	shortNames []string
	columns    []apisv1alpha1.PrinterColumn
	// defaults are those that kubectl and Helm count on, as JSON, by their paths below the spec. The cluster has all the others.
	defaults map[string]string
}

var stockKinds = []stockKind{
	{stock.Deployments, appsv1.Deployment{}, []string{"deploy"}, deploymentColumns,
		map[string]string{"replicas": "1", "strategy": "{}", "strategy.type": `"RollingUpdate"`}},
	{stock.StatefulSets, appsv1.StatefulSet{}, []string{"sts"}, statefulSetColumns,
		map[string]string{"replicas": "1", "updateStrategy": "{}", "updateStrategy.type": `"RollingUpdate"`}},
	{stock.Jobs, batchv1.Job{}, nil, jobColumns, nil},
	{stock.CronJobs, batchv1.CronJob{}, []string{"cj"}, cronJobColumns, nil},
	{stock.Services, corev1.Service{}, []string{"svc"}, serviceColumns, map[string]string{"type": `"ClusterIP"`}},
	{stock.Ingresses, networkingv1.Ingress{}, []string{"ing"}, ingressColumns, nil},
	{stock.Claims, corev1.PersistentVolumeClaim{}, []string{"pvc"}, claimColumns, nil},
	{stock.Pods, corev1.Pod{}, []string{"po"}, nil, nil},
	{stock.ReplicaSets, appsv1.ReplicaSet{}, []string{"rs"}, nil, nil},
}

// immutable has the fields of a spec that no cluster would change. Refusing at once keeps an object from drifting from its copy for good.
var immutable = map[schema.GroupResource][]string{
	stock.Deployments:  {"selector"},
	stock.StatefulSets: {"selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"},
	stock.Jobs:         {"completionMode", "template.spec.containers"},
	stock.Claims:       {"accessModes", "storageClassName", "volumeMode"},
}

// stockSchemas makes the schemas from Kubernetes' Go types, so that no cluster has a say in what all tenants get.
func stockSchemas() (schemas []*apisv1alpha1.APIResourceSchema, _ error) {
	structural := publish.Structural(openapi.Definitions)
	for _, kind := range stockKinds {
		fields, err := structural(kind.typed)
		if err != nil {
			return nil, err
		}
		made, err := authoring.SchemaOf(kind.definition(fields))
		if err != nil {
			return nil, err
		}
		schemas = append(schemas, made)
	}
	return schemas, nil
}

func (k stockKind) definition(fields *props) *crdtypes.CustomResourceDefinition {
	kind := reflect.TypeOf(k.typed).Name()
	crd := &crdtypes.CustomResourceDefinition{Spec: crdtypes.Spec{
		Group: k.resource.Group, Scope: apiextensionsv1.NamespaceScoped,
		Conversion: &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter},
		Names: apiextensionsv1.CustomResourceDefinitionNames{
			Kind: kind, ListKind: kind + "List", Plural: k.resource.Resource, Singular: strings.ToLower(kind), ShortNames: k.shortNames,
		},
	}}
	if apihelpers.IsProtectedCommunityGroup(k.resource.Group) {
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, apiextensionsv1.KubeAPIApprovedAnnotation, "unapproved, a kind of Kubernetes itself")
	}
	subresources := &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	switch k.resource {
	case stock.Pods, stock.ReplicaSets:
		fields, subresources = alwaysEmpty(kind), nil
	case stock.Deployments, stock.StatefulSets:
		subresources.Scale = &apiextensionsv1.CustomResourceSubresourceScale{
			SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas",
		}
		edit(fields, "spec.replicas", func(replicas *props) { replicas.Minimum = new(0.0) })
		fallthrough
	case stock.Jobs, stock.CronJobs, stock.Services:
		crd.Spec.Names.Categories = []string{"all"}
	}
	for _, path := range immutable[k.resource] {
		edit(fields, "spec."+path, func(field *props) {
			field.XValidations = apiextensionsv1.ValidationRules{{Rule: "self == oldSelf", Message: "field is immutable"}}
		})
	}
	for path, value := range k.defaults {
		edit(fields, "spec."+path, func(field *props) { field.Default = &apiextensionsv1.JSON{Raw: []byte(value)} })
	}
	for _, field := range stock.Allocated[k.resource] {
		own := fields.Properties["spec"].Properties[field.Name]
		own.Description = "The value of spec." + field.Name + " in the cluster."
		fields.Properties["status"].Properties[field.Name] = *own.DeepCopy()
	}
	crd.Spec.Versions = []crdtypes.Version{{
		Name: "v1", Served: true, Storage: true, Subresources: subresources, AdditionalPrinterColumns: k.columns,
		Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: fields},
	}}
	return crd
}

// alwaysEmpty is the schema of a kind that can be listed, and that nobody can create.
func alwaysEmpty(kind string) *props {
	return &props{
		Type: "object", XPreserveUnknownFields: new(true), Description: kind +
			"s exist only in the cluster. In a workspace there are none.",
		XValidations: apiextensionsv1.ValidationRules{{
			Rule: "false", Message: "a workspace has no " + kind + "s: create a Deployment, a StatefulSet or a Job",
		}},
	}
}

func edit(fields *props, path string, change func(*props)) {
	name, rest, deeper := strings.Cut(path, ".")
	field := fields.Properties[name]
	if deeper {
		edit(&field, rest, change)
	} else {
		change(&field)
	}
	fields.Properties[name] = field
}
