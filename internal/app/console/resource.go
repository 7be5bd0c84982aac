package console

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// noNamespace stands for the namespace in the address of an object that has none.
const noNamespace = "-"

// resource is one that the visit's workspace serves, with the object that the address names, if it names one.
type resource struct {
	Kind       string
	Namespaced bool
	// GroupResource is as in gadgets.example.io, and URL is the address of the table.
	GroupResource, URL string

	visit     *visit
	gvr       schema.GroupVersionResource
	verbs     []string
	hasStatus bool

	namespace, name string
}

// resourceName is a resource's name in an address, as kubectl takes it too: PLURAL.VERSION.GROUP.
func resourceName(gvr schema.GroupVersionResource) string {
	return strings.TrimSuffix(gvr.Resource+"."+gvr.Version+"."+gvr.Group, ".")
}

func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "api/" + gv.Version
	}
	return "apis/" + gv.String()
}

// discover finds the resource of a version that matches. The version may be anyone's text.
func (v *visit) discover(gv schema.GroupVersion, matches func(*metav1.APIResource) bool) (*resource, error) {
	missing := apierrors.NewNotFound(schema.GroupResource{}, "")
	missing.ErrStatus.Message = "This workspace does not serve that kind."
	if len(validation.IsDNS1035Label(gv.Version)) > 0 || (gv.Group != "" && len(validation.IsDNS1123Subdomain(gv.Group)) > 0) {
		return nil, missing
	}
	list, err := client.Receive[metav1.APIResourceList](v.ctx, v.client.Request(http.MethodGet, v.path, apiPath(gv)))
	if apierrors.IsNotFound(err) {
		return nil, missing
	} else if err != nil {
		return nil, err
	}
	for _, found := range list.APIResources {
		if strings.Contains(found.Name, "/") || !matches(&found) {
			continue
		}
		gvr := gv.WithResource(found.Name)
		return &resource{
			Kind: found.Kind, Namespaced: found.Namespaced, GroupResource: gvr.GroupResource().String(),
			URL: workspaceURL(v.path, "kinds", resourceName(gvr)), visit: v, gvr: gvr, verbs: found.Verbs,
			hasStatus: slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == found.Name+"/status" }),
		}, nil
	}
	return nil, missing
}

// addressed returns the resource in the address. Without an object there, the namespace is the parameter of that name.
func (v *visit) addressed() (*resource, error) {
	plural, after, _ := strings.Cut(v.req.PathValue("resource"), ".")
	version, group, _ := strings.Cut(after, ".")
	r, err := v.discover(schema.GroupVersion{Group: group, Version: version}, func(r *metav1.APIResource) bool { return r.Name == plural })
	if err != nil {
		return nil, err
	}
	if r.name = v.req.PathValue("name"); r.Namespaced {
		r.namespace = cmp.Or(v.req.PathValue("namespace"), v.param("namespace"))
	}
	if len(content.IsPathSegmentName(r.name))+len(content.IsPathSegmentName(r.namespace)) > 0 {
		return nil, refusal(http.StatusBadRequest, "No namespace or object can have such a name.")
	}
	return r, nil
}

func (r *resource) objects(namespace string) client.Objects[unstructured.Unstructured] {
	return client.Resource[unstructured.Unstructured](r.gvr).In(r.visit.client, r.visit.path).Namespace(namespace)
}

func (r *resource) request(method string) *rest.Request {
	return r.objects(r.namespace).Request(method)
}

func (r *resource) get() (*unstructured.Unstructured, error) {
	return r.objects(r.namespace).Get(r.visit.ctx, r.name)
}

func (r *resource) objectURL(namespace, name string) string {
	return r.URL + "/" + url.PathEscape(cmp.Or(namespace, noNamespace)) + "/" + url.PathEscape(name)
}

// may asks about the resource, or about its object. What the resource cannot do, nobody may.
func (r *resource) may(answer *bool, verb string) []question {
	if !slices.Contains(r.verbs, verb) {
		return nil
	}
	return []question{may(answer, r.visit.path, verb, r.GroupResource, r.namespace, r.name)}
}

// kubectl returns a command for the object.
func (r *resource) kubectl(verb string, more ...string) string {
	return r.visit.kubectl(append([]string{verb, r.GroupResource + "/" + r.name, flag("namespace", r.namespace)}, more...)...)
}
