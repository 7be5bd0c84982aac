package compute

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Bind asks for a provider's workload APIs, and for a Placement in one of its Locations.
type Bind struct {
	// Name is that of the Placement. By default it follows from the rest.
	Name     string
	Provider logicalcluster.Path
	Exports  []string
	// The selectors are written as for kubectl. An empty one matches all.
	LocationSelectors []string
	NamespaceSelector string
	Timeout           time.Duration
}

// Run returns the Placement once it is ready and scheduled. It changes the selectors of one that has the name.
func (b Bind) Run(ctx context.Context, c *client.Client, path logicalcluster.Path) (*schedulingv1alpha1.Placement, error) {
	wanted, err := b.placement()
	if err != nil {
		return nil, err
	}
	// Nothing is bound for a Placement that would be refused, and nothing is placed before its APIs are known.
	all := placements.In(c, path)
	if _, err := put(ctx, all.DryRun(true), wanted); err != nil {
		return nil, err
	}
	for _, name := range b.Exports {
		request := bindings.Request{Export: apis.ExportReference{Path: string(b.Provider), Name: name}, Timeout: b.Timeout}
		if _, _, err := request.Bind(ctx, c, path); err != nil {
			return nil, err
		}
	}
	placement, err := put(ctx, all, wanted)
	if err != nil {
		return nil, err
	}
	err = c.Await(ctx, fmt.Sprintf("the Placement %s", wanted.Name), b.Timeout, func() (_ string, err error) {
		if placement, err = all.Get(ctx, wanted.Name); err != nil ||
			placement.Status.Conditions.IsTrue(schedulingv1alpha1.PlacementScheduled) {
			return "", err
		}
		return client.WhyNotReady(placement.Status.Conditions, string(placement.Status.Phase)), nil
	})
	return placement, err
}

func (b Bind) placement() (*schedulingv1alpha1.Placement, error) {
	spec := schedulingv1alpha1.PlacementSpec{LocationResource: schedulingv1alpha1.SyncTargets, LocationWorkspace: string(b.Provider)}
	var err error
	if spec.NamespaceSelector, err = metav1.ParseToLabelSelector(b.NamespaceSelector); err != nil {
		return nil, fmt.Errorf("--namespace-selector: %w", err)
	}
	for _, text := range b.LocationSelectors {
		selector, err := metav1.ParseToLabelSelector(text)
		if err != nil {
			return nil, fmt.Errorf("--location-selectors: %w", err)
		}
		spec.LocationSelectors = append(spec.LocationSelectors, *selector)
	}
	if len(spec.LocationSelectors) == 0 {
		spec.LocationSelectors = []metav1.LabelSelector{{}}
	}
	digest := logicalcluster.Digest(fmt.Sprintln(b.Provider, b.LocationSelectors, b.NamespaceSelector))
	return &schedulingv1alpha1.Placement{
		TypeMeta:   metav1.TypeMeta{APIVersion: schedulingv1alpha1.SchemeGroupVersion.String(), Kind: "Placement"},
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(b.Name, "placement-"+strings.ToLower(digest[:8]))}, Spec: spec,
	}, nil
}

func put(
	ctx context.Context, all client.Objects[schedulingv1alpha1.Placement], wanted *schedulingv1alpha1.Placement,
) (written *schedulingv1alpha1.Placement, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		found, err := all.Find(ctx, wanted.Name)
		if err == nil && found == nil {
			written, err = all.Create(ctx, wanted)
		} else if err == nil {
			found.Spec = wanted.Spec
			written, err = all.Update(ctx, wanted.Name, found)
		}
		return err
	})
	return written, err
}
