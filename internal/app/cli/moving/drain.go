package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
)

var shards = client.Resource[core.Shard](core.SchemeGroupVersion.WithResource("shards"))

// Drain says which shard to empty.
type Drain struct {
	Shard string
	// Parallel is how many moves run at once.
	Parallel int
	// IgnoreLocations also moves a workspace to a shard that its location's selector does not match.
	IgnoreLocations bool
	Progress        func(done, total int64)
}

type draining struct {
	Drain
	client *client.Client
	total  int64

	mu    sync.Mutex
	moved int64
	// others can take workspaces, and used is how many each holds or is about to.
	others   []*core.Shard
	used     map[string]int64
	failures map[string]error
}

// Run cordons the shard and moves its workspaces until none is left that can move. It returns why each of the others stays, by path.
func (d Drain) Run(ctx context.Context, c *client.Client) (moved int64, failures map[string]error, _ error) {
	run := &draining{Drain: d, client: c}
	if err := run.survey(ctx); err != nil {
		return 0, nil, err
	}
	err := shards.In(c, root).Request(http.MethodPatch).Name(d.Shard).SetHeader("Content-Type", string(types.MergePatchType)).
		Body(fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, scheduling.UnschedulableAnnotation)).Do(ctx).Error()
	// Another round finds those that were being made during the one before.
	for before := int64(-1); err == nil && run.moved > before; {
		before, run.failures = run.moved, map[string]error{}
		if err = run.round(ctx); err == nil {
			err = run.survey(ctx)
		}
	}
	return run.moved, run.failures, err
}

func (d *draining) survey(ctx context.Context) error {
	all, err := shards.In(d.client, root).List(ctx)
	if err != nil {
		return err
	}
	var names []string
	d.others, d.used = nil, map[string]int64{}
	for _, shard := range all {
		used := shard.Status.Used[core.ResourceWorkspaces]
		names, d.used[shard.Name] = append(names, shard.Name), used.Value()
		if _, closed := shard.Annotations[scheduling.UnschedulableAnnotation]; !closed && shard.Name != d.Shard &&
			shard.Status.Conditions.IsTrue(core.ShardReady) {
			d.others = append(d.others, shard)
		}
	}
	if !slices.Contains(names, d.Shard) {
		return fmt.Errorf("there is no shard %.100q%s", d.Shard, client.DidYouMean(d.Shard, names, "coppice status lists them"))
	} else if len(d.others) == 0 {
		return errors.New("no other shard is ready and schedulable")
	}
	d.total = max(d.total, d.used[d.Shard])
	return nil
}

func (d *draining) round(ctx context.Context) (err error) {
	var group errgroup.Group
	group.SetLimit(d.Parallel)
	for page := (&migrationv1alpha1.Residents{}); ; {
		page, err = client.Receive[migrationv1alpha1.Residents](ctx,
			d.client.Request(http.MethodGet, root, migrationv1alpha1.ResidentsPath).Param("shard", d.Shard).Param("continue",
				page.Continue))
		for i := 0; err == nil && i < len(page.Items) && ctx.Err() == nil; i++ {
			resident := page.Items[i]
			group.Go(func() error {
				d.note(resident, d.move(ctx, resident))
				return nil
			})
		}
		if err != nil || page.Continue == "" {
			return cmp.Or(group.Wait(), ctx.Err(), err)
		}
	}
}

func (d *draining) note(resident migrationv1alpha1.Resident, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.failures[resident.Path] = err
	} else {
		d.moved++
	}
	d.Progress(d.moved, d.total)
}

func (d *draining) move(ctx context.Context, resident migrationv1alpha1.Resident) error {
	selector, err := d.selectorOf(ctx, resident)
	if err != nil {
		return err
	}
	to := d.choose(selector)
	if to == "" && selector.Empty() {
		return errors.New("no other shard has room")
	} else if to == "" {
		return fmt.Errorf("no other shard that matches its location %q has room: --ignore-locations takes any", selector)
	}
	_, err = Move{ID: resident.ID, To: to}.Run(ctx, d.client)
	return err
}

// selectorOf leaves out what a location says of the label name, since that can only mean this shard.
func (d *draining) selectorOf(ctx context.Context, resident migrationv1alpha1.Resident) (labels.Selector, error) {
	if resident.Parent == "" || d.IgnoreLocations {
		return labels.Everything(), nil
	}
	ws, err := client.Workspaces.In(d.client, logicalcluster.Path(resident.Parent)).Find(ctx, resident.Name)
	if err != nil || ws == nil || ws.Spec.Location == nil || ws.Spec.Location.Selector == nil {
		return labels.Everything(), err
	}
	delete(ws.Spec.Location.Selector.MatchLabels, "name")
	return metav1.LabelSelectorAsSelector(ws.Spec.Location.Selector)
}

// choose returns the emptiest shard that fits, or nothing.
func (d *draining) choose(selector labels.Selector) (chosen string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, shard := range d.others {
		_, hard := shard.Spec.ResourceLimits.Workspaces()
		used := d.used[shard.Name]
		if selector.Matches(labels.Set(shard.Labels)) && (hard == nil || used < *hard) && (chosen == "" || used < d.used[chosen]) {
			chosen = shard.Name
		}
	}
	d.used[chosen]++
	return chosen
}
