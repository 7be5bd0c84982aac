// Package quickstart builds a small provider and two consumers, and removes them again.
//
// Start with Quickstart.
package quickstart

import (
	"context"
	_ "embed" // for the provider's CRD
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/exports"
	"github.com/coppice-dev/coppice/internal/app/cli/manifest"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

//go:embed widgets.yaml
var widgetsCRD []byte

// The names of what Build makes below its own workspace.
const (
	Provider  = "provider"
	Accepting = "shop" // accepts the provider's claim
	Rejecting = "cafe" // rejects it
	Export    = "widgets"
)

// label tells the workspace from one of the user's own that has the same name.
const label = "coppice.dev/quickstart"

var widgets = schema.GroupVersionResource{Group: "quickstart.coppice.dev", Version: "v1", Resource: "widgets"}

// Quickstart is one workspace and its three children.
type Quickstart struct {
	Client  *client.Client
	Parent  logicalcluster.Path
	Name    string
	Timeout time.Duration
}

// Path is that of the top workspace.
func (q Quickstart) Path() logicalcluster.Path { return q.Parent.Join(q.Name) }

// Build adds whatever is missing, and returns the top workspace.
func (q Quickstart) Build(ctx context.Context) (*tenancy.Workspace, error) {
	if _, err := q.find(ctx); err != nil {
		return nil, err
	}
	top, err := q.create(ctx, q.Parent, q.Name, map[string]string{label: "true"})
	if err != nil {
		return nil, err
	}
	if err := q.provide(ctx); err != nil {
		return nil, err
	}
	if err := q.consume(ctx, Accepting, apis.ClaimAccepted, "sign"); err != nil {
		return nil, err
	}
	return top, q.consume(ctx, Rejecting, apis.ClaimRejected, "kettle")
}

// Remove returns once all has gone. It reports whether there was anything.
func (q Quickstart) Remove(ctx context.Context) (bool, error) {
	if top, err := q.find(ctx); top == nil {
		return false, err
	}
	if err := client.Workspaces.In(q.Client, q.Parent).Delete(ctx, q.Name); err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	return true, q.Client.Await(ctx, fmt.Sprintf("workspace %q to be deleted", q.Path()), q.Timeout, func() (string, error) {
		top, err := q.find(ctx)
		if top == nil {
			return "", err
		}
		return client.WhyNotReady(top.Status.Conditions, string(top.Status.Phase)), nil
	})
}

func (q Quickstart) find(ctx context.Context) (*tenancy.Workspace, error) {
	if !logicalcluster.ValidName(q.Name) {
		return nil, fmt.Errorf("%q cannot name a workspace: use lower-case letters, digits and hyphens", q.Name)
	}
	top, err := client.Workspaces.In(q.Client, q.Parent).Find(ctx, q.Name)
	if top != nil && top.Labels[label] == "" {
		return nil, fmt.Errorf("workspace %q was not made by quickstart, and is left alone: choose another --name-prefix", q.Path())
	}
	return top, err
}

func (q Quickstart) create(
	ctx context.Context, parent logicalcluster.Path, name string, labels map[string]string,
) (*tenancy.Workspace, error) {
	workspace, created, err := workspaces.Request{
		Name: name, Labels: labels, IgnoreExisting: true, Timeout: q.Timeout,
	}.Create(ctx, q.Client, parent)
	if created {
		q.Client.Say("Created the workspace %s.", parent.Join(name))
	}
	return workspace, err
}

func (q Quickstart) provide(ctx context.Context) error {
	if _, err := q.create(ctx, q.Path(), Provider, nil); err != nil {
		return err
	}
	objects, err := manifest.Parse("widgets.yaml", widgetsCRD)
	if err != nil {
		return err
	}
	request := exports.Request{Name: Export}
	if request.Claims, err = exports.ParseClaims([]string{"configmaps:get,list,watch/app=widgets"}); err != nil {
		return err
	}
	if request.Schemas, err = exports.Schemas(ctx, objects, q.Client.Say); err != nil {
		return err
	}
	plan, err := request.Plan(ctx, q.Client, q.Path().Join(Provider))
	if err != nil || plan.Outcome != exports.Created { // the user may have changed it since
		return err
	}
	return plan.Apply(ctx)
}

func (q Quickstart) consume(ctx context.Context, name string, answer apis.ClaimState, widgetName string) error {
	if _, err := q.create(ctx, q.Path(), name, nil); err != nil {
		return err
	}
	path := q.Path().Join(name)
	export, err := bindings.ParseReference(ctx, q.Client, string(q.Path().Join(Provider).Join(Export)))
	if err != nil {
		return err
	}
	if _, _, err := (bindings.Request{
		Export: export, Answers: bindings.Answers{Rest: answer}, Timeout: q.Timeout,
	}).Bind(ctx, q.Client, path); err != nil {
		return err
	}
	widget := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{}}}
	widget.SetGroupVersionKind(widgets.GroupVersion().WithKind("Widget"))
	widget.SetName(widgetName)
	_, err = client.Resource[unstructured.Unstructured](widgets).In(q.Client, path).Namespace("default").Create(ctx, widget)
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
