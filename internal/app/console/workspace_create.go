package console

import (
	"cmp"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

type typeChoice struct{ Reference, Name, Path, Description string }

func (v *visit) createWorkspace() error {
	if err := v.require(v.path, "create", workspacesResource, "", ""); err != nil {
		return err
	}
	var body struct {
		Name, Type string
		Types      []typeChoice
		problems
	}
	body.Name, body.Type = v.param("name"), v.param("type")
	var failure error
	if v.posted() {
		wanted := &tenancy.Workspace{ObjectMeta: metav1.ObjectMeta{Name: body.Name}}
		wanted.SetGroupVersionKind(tenancy.SchemeGroupVersion.WithKind("Workspace"))
		if path, name := workspaces.SplitReference(body.Type); name != "" {
			wanted.Spec.Type = &tenancy.WorkspaceTypeReference{Path: path, Name: name}
		}
		if _, failure = client.Workspaces.In(v.client, v.path).Create(v.ctx, wanted); failure == nil {
			return v.redirect(workspaceURL(v.path.Join(body.Name)) + "?done=created")
		}
	}
	var code int
	body.problems, code = problemsOf(failure, "metadata.name")
	body.Types = v.usableTypes()
	return v.show(page{
		Template: "new-workspace", Title: "New workspace", Tab: "Overview", Code: code, Body: body,
		Command: v.coppice("create", "workspace", cmp.Or(body.Name, "NAME"), flag("type", body.Type)),
	})
}

// usableTypes returns the nearest of the types in and above the workspace that the user may use.
func (v *visit) usableTypes() []typeChoice {
	var places []logicalcluster.Path
	for path, more := v.path, true; more && path != rootPath; path, more = path.Parent() {
		places = append(places, path)
	}
	var choices []typeChoice
	for _, path := range append(places, rootPath) {
		list, err := client.Receive[metav1.PartialObjectMetadataList](v.ctx, client.WorkspaceTypes.In(v.client, path).
			Request(http.MethodGet).SetHeader("Accept", metadataList).Param("limit", strconv.Itoa(pageSize)))
		if !v.got("the types in "+string(path), err) {
			continue
		}
		for _, item := range list.Items {
			// Only the server makes workspaces of these two.
			if len(choices) < 2*pageSize && (path != rootPath || (item.Name != "root" && item.Name != "home")) {
				choices = append(choices, typeChoice{string(path.Join(item.Name)), item.Name, string(path), item.Annotations[describedBy]})
			}
		}
	}
	usable, questions := make([]bool, len(choices)), make([]question, len(choices))
	for i, choice := range choices {
		questions[i] = may(&usable[i], logicalcluster.Path(choice.Path), "use", "workspacetypes.tenancy.kcp.io", "", choice.Name)
	}
	v.ask(questions...)
	var kept []typeChoice
	for i, choice := range choices {
		if usable[i] {
			kept = append(kept, choice)
		}
	}
	return kept
}

const (
	metadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	describedBy  = "kubernetes.io/description"
)
