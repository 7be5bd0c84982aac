package console

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
)

// deletion is a form that asks before it deletes.
type deletion struct {
	Kind, Name, Consequence, Back string
	// UID ties the answer to the object that was asked about, if the user may read that.
	UID types.UID
	// AsksForName is set where much goes with the object.
	AsksForName bool
	Typed       string
	problems
}

// confirm shows the form, or deletes the object of the request once that has been sent.
func (v *visit) confirm(p page, d deletion, request *rest.Request, then string) error {
	var failure error
	if v.posted() {
		d.Typed, d.UID = v.param("name"), types.UID(v.param("uid"))
		options := &metav1.DeleteOptions{}
		if d.UID != "" {
			options.Preconditions = &metav1.Preconditions{UID: &d.UID}
		}
		if d.AsksForName && d.Typed != strings.TrimSpace(d.Name) {
			failure = apierrors.NewInvalid(schema.GroupKind{}, "",
				field.ErrorList{field.Invalid(field.NewPath("name"), d.Typed, "the name differs")})
		} else if body, err := json.Marshal(options); err != nil {
			return err
		} else if failure = request.SetHeader("Content-Type", "application/json").Body(body).Do(v.ctx).Error(); failure == nil {
			return v.redirect(then)
		}
	}
	d.problems, p.Code = problemsOf(failure, "name")
	p.Template, p.Title, p.Body = "delete", "Delete "+d.Name, d
	return v.show(p)
}

func (v *visit) deleteWorkspace() error {
	parent, hasParent := v.path.Parent()
	name := workspaces.Name(v.path)
	if !hasParent {
		return refusal(http.StatusBadRequest, "Only a workspace that is addressed by its parent's path can be deleted here.")
	}
	if err := v.require(parent, "delete", workspacesResource, "", name); err != nil {
		return err
	}
	d := deletion{
		Kind: "workspace", Name: name, AsksForName: true, Back: workspaceURL(v.path),
		Consequence: "All its objects go with it, and so do all the workspaces below it.",
	}
	children := client.Workspaces.In(v.client, parent)
	if found, err := children.Get(v.ctx, name); err == nil {
		d.UID = found.UID
	} else if !apierrors.IsForbidden(err) {
		return err
	}
	p := page{Tab: "Overview", Command: command("coppice", "exec", target(parent), "--", "kubectl", "delete", "workspace", name)}
	return v.confirm(p, d, children.Request(http.MethodDelete).Name(name), workspaceURL(parent)+"?done=deleted")
}

var consequences = map[string]string{
	"namespaces": "All objects in it go with it.",
	"customresourcedefinitions.apiextensions.k8s.io": "All objects of the kind that it defines go with it.",
	bindingsResource: "All of this workspace's objects of the kinds that it binds go with it.",
}

func (v *visit) deleteObject() error {
	r, err := v.addressed()
	if err != nil {
		return err
	}
	if r.GroupResource == workspacesResource {
		return v.redirect(workspaceURL(v.path.Join(r.name), "delete"))
	}
	if err := v.require(v.path, "delete", r.GroupResource, r.namespace, r.name); err != nil {
		return err
	}
	found, err := r.get()
	if err != nil {
		return err
	}
	d := deletion{
		Kind: r.Kind, Name: r.name, UID: found.GetUID(), AsksForName: !r.Namespaced, Back: r.objectURL(r.namespace, r.name),
		Consequence: cmp.Or(consequences[r.GroupResource], "The objects that it owns go with it."),
	}
	p := page{Tab: "Objects", Command: r.kubectl("delete")}
	return v.confirm(p, d, r.request(http.MethodDelete).Name(r.name), withQuery(r.URL, "namespace", r.namespace, "done", "deleted"))
}
