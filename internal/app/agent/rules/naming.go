package rules

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// Naming says where a new copy is put.
type Naming struct {
	// Shared is the namespace of all consumers' copies, if the rule names one outright.
	Shared string
	// PerNamespace is set if a namespace of the cluster holds the copies of only one namespace.
	PerNamespace bool

	namespace text[namingData]
	// name is for a namespace of the consumer's own, and sharedName for anywhere else.
	name, sharedName text[namingData]
}

type namingData struct {
	Object                   map[string]any
	ClusterName, ClusterPath string
}

const (
	originalName      = `.Object.metadata.name`
	originalNamespace = `(.Object.metadata.namespace | default "")`
	hashedName        = `{{ sha3short ` + originalNamespace + ` }}-{{ sha3short ` + originalName + ` }}`
)

// placeholders are api-syncagent's notation from before templates.
var placeholders = strings.NewReplacer(
	"$remoteClusterName", "{{ .ClusterName }}",
	"$remoteNamespaceHash", "{{ shortHash "+originalNamespace+" }}", "$remoteNamespace", "{{ "+originalNamespace+" }}",
	"$remoteNameHash", "{{ shortHash "+originalName+" }}", "$remoteName", "{{ "+originalName+" }}",
)

func (c *compiler) naming(field string, spec v1alpha1.Naming) Naming {
	compile := func(part, source, standard string) text[namingData] {
		if !strings.Contains(source, "{{") {
			source = placeholders.Replace(source)
			if strings.Contains(source, "$") {
				c.failf(field+"."+part, "it has an unknown placeholder: write a template, such as {{ .Object.metadata.name }}")
			}
		}
		return parse[namingData](c, field+"."+part, cmp.Or(source, standard))
	}
	namespace, name := "{{ .ClusterName }}", hashedName
	if spec.Strategy == v1alpha1.PerNamespace {
		namespace, name = "{{ .ClusterName }}-{{ sha3short "+originalNamespace+" }}", "{{ "+originalName+" }}"
		if spec.Namespace != "" {
			c.failf(field+".namespace", "the strategy PerNamespace names the namespaces itself")
		}
	}
	n := Naming{PerNamespace: spec.Strategy == v1alpha1.PerNamespace}
	n.namespace, n.name = compile("namespace", spec.Namespace, namespace), compile("name", spec.Name, name)
	n.sharedName = n.name
	if spec.Name == "" {
		n.sharedName = compile("name", "", "{{ .ClusterName }}-"+hashedName)
	}
	n.Shared = n.namespace.constant()
	if n.Shared != "" {
		c.check(n.namespace.field, checkNamespace(n.Shared))
	}
	return n
}

// Of returns the place of an original's copy. It has no namespace unless the kind is namespaced in the service cluster.
func (n Naming) Of(consumer Consumer, original *unstructured.Unstructured, namespaced bool) (place types.NamespacedName, err error) {
	data, name := namingData{original.Object, consumer.ID, consumer.Path}, n.sharedName
	if namespaced {
		if place.Namespace, err = n.namespace.render(data); err == nil {
			err = checkNamespace(place.Namespace)
		}
		if err != nil {
			return place, failed(n.namespace.field, err)
		}
		if n.Shared == "" {
			name = n.name
		}
	}
	if place.Name, err = name.render(data); err == nil {
		err = checkName(place.Name)
	}
	if err != nil {
		return place, failed(name.field, err)
	}
	return place, nil
}

func checkNamespace(name string) error {
	if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
		return fmt.Errorf("%.100q cannot be a namespace: %s", name, problems[0])
	}
	return nil
}

// checkName keeps a name from being more than one part of a URL. The kind's own rules are the server's to check.
func checkName(name string) error {
	if name == "" || len(name) > validation.DNS1123SubdomainMaxLength || len(content.IsPathSegmentName(name)) > 0 {
		return fmt.Errorf("%.100q cannot be a name", name)
	}
	return nil
}
