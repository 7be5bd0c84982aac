package console

import (
	"net/http"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// deletedChild is a workspace that is still kept.
type deletedChild struct {
	snapshotv1alpha1.Deleted
	MayUndelete bool
}

// deletedChildren returns one page, the newest first, and the position of the next if there is one.
func (v *visit) deletedChildren(from string) (children []deletedChild, next string, _ error) {
	list, err := client.Receive[snapshotv1alpha1.DeletedList](v.ctx, v.client.Request(http.MethodGet, v.path, snapshotv1alpha1.DeletedPath))
	if err != nil {
		return nil, "", err
	}
	items, next := pageOf(list.Items, from)
	creates, deletes := make([]bool, len(items)), make([]bool, len(items))
	var questions []question
	for i, item := range items {
		questions = append(questions,
			may(&creates[i], v.path, "create", workspacesResource, "", item.Name),
			may(&deletes[i], v.path, "delete", workspacesResource, "", item.Name))
	}
	v.ask(questions...)
	for i, item := range items {
		children = append(children, deletedChild{item, creates[i] && deletes[i]})
	}
	return children, next, nil
}

func (v *visit) undeleteWorkspace() (err error) {
	var failure error
	if v.posted() {
		var back *snapshotv1alpha1.Deleted
		back, failure = client.Receive[snapshotv1alpha1.Deleted](v.ctx,
			v.client.Request(http.MethodPost, v.path, snapshotv1alpha1.DeletedPath).Param("name", v.param("name")).Param("id",
				v.param("id")))
		if failure == nil {
			return v.redirect(workspaceURL(v.path.Join(back.Name)) + "?done=undeleted")
		}
	}
	var body struct {
		Items       []deletedChild
		First, Next string
		problems
	}
	self, next := workspaceURL(v.path, "deleted"), ""
	if body.Items, next, err = v.deletedChildren(v.param("from")); err != nil {
		return err
	}
	if next != "" {
		body.Next = withQuery(self, "from", next)
	}
	if v.param("from") != "" {
		body.First = self
	}
	p := page{Template: "deleted", Title: "Deleted workspaces", Tab: "Overview", Command: v.coppice("undelete", "NAME")}
	if failure != nil {
		body.Others, p.Code = []string{failure.Error()}, int(statusOf(failure).Code)
	}
	p.Body = body
	return v.show(p)
}
