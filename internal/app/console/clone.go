package console

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/console/loopback"
	"github.com/coppice-dev/coppice/internal/app/snapshot"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// clonesAtOnce bounds the snapshots that a member holds in memory. Each is no larger than what a page can read.
const clonesAtOnce = 2

// cloneParent returns where a copy goes by default, or nothing if the user can make none: beside the original, or else in it.
func (v *visit) cloneParent() logicalcluster.Path {
	var reads, beside, inside bool
	questions := []question{mayGet(&reads, v.path, snapshotv1alpha1.Path), may(&inside, v.path, "create", workspacesResource, "", "")}
	parent, hasParent := v.path.Parent()
	if hasParent {
		questions = append(questions, may(&beside, parent, "create", workspacesResource, "", ""))
	}
	switch v.ask(questions...); {
	case reads && beside:
		return parent
	case reads && inside:
		return v.path
	}
	return ""
}

func (v *visit) cloneWorkspace() error {
	var body struct {
		Name, Parent string
		Recursive    bool
		// Made is the path of a copy that lacks something.
		Made logicalcluster.Path
		problems
	}
	standard := v.cloneParent()
	if standard == "" {
		return refusal(http.StatusForbidden, "You may not read all of %s and create a workspace for its copy.", v.path)
	}
	body.Name, body.Parent, body.Recursive = v.param("name"), cmp.Or(v.param("parent"), string(standard)), v.param("recursive") != ""
	var failure error
	if v.posted() {
		body.Made, failure = v.clone(body.Parent, body.Name, body.Recursive)
		if failure == nil && len(v.warnings) == 0 {
			return v.redirect(workspaceURL(body.Made) + "?done=created")
		}
	}
	p := page{Template: "clone", Title: "Clone " + v.nameOf(v.path), Tab: "Overview"}
	p.Command = command("coppice", "create", "workspace", cmp.Or(body.Name, "NAME"), flag("from", target(v.path)),
		map[bool]string{true: "--recursive"}[body.Recursive], "-w", target(logicalcluster.Path(body.Parent)))
	body.problems, p.Code = problemsOf(failure, "metadata.name")
	p.Body = body
	return v.show(p)
}

// clone keeps the snapshot in memory, since it has Secrets in the clear. It returns the path of the copy.
func (v *visit) clone(parentText, name string, recursive bool) (logicalcluster.Path, error) {
	parent, err := parsePath(strings.TrimPrefix(parentText, ":"))
	if err != nil {
		return "", err
	} else if !logicalcluster.ValidName(name) {
		return "", apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{
			field.Invalid(field.NewPath("metadata", "name"), name, "use at most 63 lower-case letters, digits and hyphens"),
		})
	}
	if !v.clones.TryAcquire(1) {
		return "", refusal(http.StatusTooManyRequests, "Other clones are being made. Try again in a minute, or use the command below.")
	}
	defer v.clones.Release(1)
	var saved bytes.Buffer
	_, err = snapshot.Take{Path: v.path, Recursive: recursive}.FromServer(v.ctx, v.client, &saved)
	if errors.Is(err, loopback.ErrTooLarge) {
		return "", refusal(http.StatusRequestEntityTooLarge, "This workspace is too large to clone in the console. Use the command below.")
	} else if err != nil {
		return "", err
	}
	file, err := snapshot.Read(bytes.NewReader(saved.Bytes()), int64(saved.Len()))
	if err != nil {
		return "", err
	}
	wanted := &tenancy.Workspace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	warnings, err := snapshot.Restore{Parent: parent, Workspace: wanted, NewIdentities: true}.Run(v.ctx, v.client, file)
	for _, warning := range warnings {
		v.warn("%s", sentence(warning))
	}
	if err != nil {
		return "", err
	}
	return parent.Join(name), nil
}
