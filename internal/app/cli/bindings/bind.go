// Package bindings binds exports, and answers their claims.
//
// Start with Request in bind.go.
package bindings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// ParseReference reads PATH:NAME. The path is absolute, or an id, unless it starts
// with a dot or ~: the user needs no access to it, so nothing can tell which was meant.
func ParseReference(ctx context.Context, c *client.Client, text string) (apis.ExportReference, error) {
	target, name := workspaces.SplitReference(text)
	if name == "" || strings.Contains(name, "/") {
		return apis.ExportReference{}, fmt.Errorf("%q names no export: write PATH:NAME, as in root:factory:gadgets", text)
	}
	if target == "" {
		return apis.ExportReference{Name: name}, nil
	}
	path, err := ResolveProvider(ctx, c, target)
	if slices.ContainsFunc(strings.Split(string(path), ":"), func(name string) bool { return !logicalcluster.ValidName(name) }) {
		path = path.Unaliased() // a reference has no room for a name such as user:ann@example.com
	}
	return apis.ExportReference{Path: string(path), Name: name}, err
}

// ResolveProvider resolves the PATH of PATH:NAME.
func ResolveProvider(ctx context.Context, c *client.Client, target string) (logicalcluster.Path, error) {
	if !workspaces.IsAnchored(target) {
		target = ":" + target
	}
	return workspaces.Resolve(ctx, c, target)
}

// Describe returns PATH:NAME.
func Describe(reference apis.ExportReference) string {
	return strings.TrimPrefix(reference.Path+":"+reference.Name, ":")
}

// Request describes a binding.
type Request struct {
	// Name defaults to the export's.
	Name    string
	Export  apis.ExportReference
	Answers Answers
	Timeout time.Duration
}

// Bind returns the binding once it is bound, and whether it is new. One that exists, under any name, only gets the answers.
func (r Request) Bind(ctx context.Context, c *client.Client, path logicalcluster.Path) (binding *apis.APIBinding, created bool, err error) {
	all, name := client.Bindings.In(c, path), cmp.Or(r.Name, r.Export.Name)
	binding = &apis.APIBinding{Spec: apis.APIBindingSpec{Reference: apis.BindingReference{Export: r.Export}}}
	binding.SetGroupVersionKind(apis.SchemeGroupVersion.WithKind("APIBinding"))
	binding.Name = name

	// Whoever may read the export learns of a mistake before anything is written.
	provider := cmp.Or(logicalcluster.Path(r.Export.Path), path)
	export, err := client.Exports.In(c, provider).Get(ctx, r.Export.Name)
	switch {
	case err == nil:
		err = r.Answers.apply(binding, export.Spec.PermissionClaims)
	case apierrors.IsNotFound(err):
		err = notFound(ctx, c, provider, r.Export.Name)
	case apierrors.IsForbidden(err):
		err = nil
	}
	if err != nil {
		return nil, false, err
	}

	found, err := findBound(ctx, all, binding)
	switch {
	case err != nil:
	case found != nil && r.Name != "" && found.Name != r.Name:
		c.Say("Already bound as %s.", found.Name)
		err = fmt.Errorf("a second binding, %q, could serve nothing: leave --name out", r.Name)
	case found != nil:
		binding = found
	default:
		binding, err = all.Create(ctx, binding)
		created = err == nil
		if apierrors.IsAlreadyExists(err) {
			binding, err = r.existing(ctx, all, name)
		} else if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "no permission to bind") {
			err = explainRefusal(ctx, c, provider, err)
		}
	}
	if err == nil {
		binding, err = r.await(ctx, c, all, binding)
	}
	if err != nil {
		return nil, false, err
	}
	if binding, err = r.Answers.Give(ctx, all, binding); err != nil {
		return nil, false, fmt.Errorf("the export is bound, but its claims are as they were: %w", err)
	}
	return binding, created, nil
}

func (r Request) await(
	ctx context.Context, c *client.Client, all client.Objects[apis.APIBinding], binding *apis.APIBinding,
) (*apis.APIBinding, error) {
	name := binding.Name
	err := c.Await(ctx, fmt.Sprintf("the binding %q to be bound", name), r.Timeout, func() (_ string, err error) {
		if binding.Status.Phase != apis.PhaseBound {
			binding, err = all.Get(ctx, name)
		}
		if err != nil || binding.Status.Phase == apis.PhaseBound {
			return "", err
		}
		if cause := binding.Status.Conditions.Get("Ready"); cause != nil && cause.Reason == "NamingConflicts" {
			// No amount of waiting frees a name.
			return "", fmt.Errorf("the binding %q is stored, but not bound (%s): it binds by itself once the name is free",
				name, cause.Message)
		}
		return client.WhyNotReady(binding.Status.Conditions, string(binding.Status.Phase)), nil
	})
	return binding, err
}

// findBound returns a binding to the same export as wanted, whatever its name and however it spells the path, or nil.
func findBound(ctx context.Context, all client.Objects[apis.APIBinding], wanted *apis.APIBinding) (found *apis.APIBinding, _ error) {
	others, err := all.List(ctx)
	if err != nil && !client.IsHidden(err) {
		return nil, err
	}
	reference := wanted.Spec.Reference
	others = slices.DeleteFunc(others, func(other *apis.APIBinding) bool {
		return other.Spec.Reference.Export.Name != reference.Export.Name || other.DeletionTimestamp != nil || isStranded(other)
	})
	if len(others) == 0 {
		return nil, nil
	}
	// The user need not be able to look into the provider's workspace, so the server says where the path leads.
	probe := &apis.APIBinding{TypeMeta: wanted.TypeMeta, Spec: apis.APIBindingSpec{Reference: reference}}
	probe.GenerateName = "probe-"
	probe, err = all.DryRun(true).Create(ctx, probe)
	if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) {
		return nil, err
	}
	for _, other := range others {
		same := other.Spec.Reference == reference || (probe != nil && other.Labels[apis.ExportLabel] == probe.Labels[apis.ExportLabel])
		if same && (found == nil || other.Status.Phase == apis.PhaseBound) {
			found = other
		}
	}
	return found, nil
}

func (r Request) existing(ctx context.Context, all client.Objects[apis.APIBinding], name string) (*apis.APIBinding, error) {
	binding, err := all.Get(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case binding.DeletionTimestamp != nil:
		return nil, fmt.Errorf("the binding %q is being deleted: try again when it has gone", name)
	case binding.Spec.Reference.Export != r.Export:
		return nil, fmt.Errorf("the binding %q already exists, and refers to %s: choose another --name",
			name, Describe(binding.Spec.Reference.Export))
	case isStranded(binding):
		return nil, fmt.Errorf("the binding %q is to an earlier export of that name, which has gone: choose another --name", name)
	}
	return binding, nil
}

// isStranded reports a binding that still serves the resources of an export which has been deleted or replaced.
func isStranded(binding *apis.APIBinding) bool {
	valid := binding.Status.Conditions.Get("APIExportValid")
	return binding.Status.Phase == apis.PhaseBound && valid != nil && valid.Reason == "APIExportNotFound"
}

// explainRefusal looks for a typo, since the server refuses a missing workspace as it does a forbidden export.
func explainRefusal(ctx context.Context, c *client.Client, provider logicalcluster.Path, refusal error) error {
	if _, err := workspaces.Find(ctx, c, ":"+string(provider)); errors.Is(err, workspaces.ErrNotFound) {
		return err
	}
	return fmt.Errorf("%w: check the path, which starts at root or at an id, or ask the provider for the verb bind", refusal)
}

func notFound(ctx context.Context, c *client.Client, provider logicalcluster.Path, name string) error {
	if _, err := workspaces.Find(ctx, c, ":"+string(provider)); err != nil {
		return err
	}
	names, err := client.Exports.In(c, provider).Names(ctx)
	if err != nil && !client.IsHidden(err) {
		return err
	}
	return fmt.Errorf("export %q not found in %s%s", name, provider, client.DidYouMean(name, names, "publish it there with coppice export"))
}
