package console

import (
	"errors"
	"net/http"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/explain"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/report"
)

// shownChildren are on a workspace's first page. The rest are in the table of its Workspaces.
const shownChildren = 10

var limitNames = map[string]string{
	"objects": "Objects", "bytes": "Storage", "crds": "CRDs", "children": "Workspaces", "policy-bytes": "Roles and policies",
	"watches": "Watches",
}

type overview struct {
	// State is nil if the user may read neither the Workspace nor the LogicalCluster.
	State          *explain.Explanation
	ExplainCommand string
	Children       []tenancy.Workspace
	ListsChildren  bool
	AllChildren    string
	Usage          *report.Usage

	LimitNames map[string]string

	// Going is set once its deletion has been asked for, and Unsettled while it or a child is about to change.
	Going, Unsettled                              bool
	MayCreate, MayClone, MayDelete, HasKubeconfig bool
}

func (v *visit) showWorkspace() error {
	body := overview{LimitNames: limitNames, ExplainCommand: command("coppice", "explain-workspace", target(v.path))}
	var err error
	if body.State, err = explain.Workspace(v.ctx, v.client, v.path); errors.Is(err, workspaces.ErrNotFound) {
		return refusal(http.StatusNotFound, "There is no workspace %s. It is gone, or has never existed.", v.path)
	} else if isHidden(err) {
		// Discovery is open to all who may enter.
		if err = v.client.Request(http.MethodGet, v.path, "api").Do(v.ctx).Error(); isHidden(err) {
			return refusal(http.StatusForbidden, "The workspace %s does not exist, or you may not enter it.", v.path)
		}
	}
	if err != nil {
		return err
	}
	children, err := client.Receive[tenancy.WorkspaceList](v.ctx,
		client.Workspaces.In(v.client, v.path).Request(http.MethodGet).Param("limit", strconv.Itoa(shownChildren)))
	if body.ListsChildren = v.got("its children", err); body.ListsChildren {
		if body.Children = children.Items; children.Continue != "" {
			body.AllChildren = workspaceURL(v.path, "kinds", resourceName(schema.GroupVersionResource(client.Workspaces)))
		}
	}
	if usage, err := client.Report[report.Usage](v.ctx, v.client, v.path, report.UsageName); v.got("its use of the limits", err) {
		body.Usage = usage
	}
	// A role can allow Workspaces where the type offers none.
	v.addActions(&body, !apierrors.IsNotFound(err))
	body.Unsettled = (body.State != nil && !body.State.Ready()) ||
		slices.ContainsFunc(body.Children, func(child tenancy.Workspace) bool { return child.Status.Phase != core.PhaseReady })
	return v.show(page{
		Template: "workspace", Title: v.nameOf(v.path), Tab: "Overview", Body: body, Command: command("coppice", "ws", target(v.path)),
	})
}

func (v *visit) addActions(body *overview, servesWorkspaces bool) {
	if body.Going = body.State != nil && (body.State.Phase == core.PhaseTerminating || body.State.Phase == core.PhaseDeleting); body.Going {
		return
	}
	var questions []question
	if servesWorkspaces {
		questions = append(questions, may(&body.MayCreate, v.path, "create", workspacesResource, "", ""))
	}
	if parent, has := v.path.Parent(); has {
		questions = append(questions, may(&body.MayDelete, parent, "delete", workspacesResource, "", workspaces.Name(v.path)))
	}
	v.ask(questions...)
	body.MayClone = body.State != nil && body.State.Ready() && v.cloneParent() != ""
	if body.HasKubeconfig = v.mayIssue(); !body.HasKubeconfig {
		at, err := v.issuer(v.ctx)
		body.HasKubeconfig = v.got("the issuer", err) && at != nil
	}
}
