package server

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/fairqueue"
	"github.com/coppice-dev/coppice/internal/base/inputlimit"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/limits"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// limitOptions are the flags that keep tenants from crowding each other out.
type limitOptions struct {
	queue     bool
	workspace limits.Amounts
}

func (o *limitOptions) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.queue, "enable-priority-and-fairness", true, "queue requests by tenant, and answer a flood with 429")
	o.workspace = limits.Defaults
	for i := range o.workspace {
		kind := limits.Kind(i)
		holder := "a tenant's workspaces together"
		if kind == limits.PolicyBytes {
			holder = "one workspace"
		}
		flags.Var(limitFlag{kind, &o.workspace[i]}, kind.Flag(),
			fmt.Sprintf("most %s in %s, unless an annotation says otherwise", kind, holder))
	}
}

// installLimits must come before anything is served.
func installLimits(o *Options, env *kinds.Env, shared *apiexport.Sharing, config *apiserver.Config) (err error) {
	env.Objects.AddObserver(refuseDeepObjects)
	config.Limits, err = limits.Install(limits.Config{
		Limits: o.Limits.workspace, CompactEvery: o.Store.CompactEvery,
		Clusters: env.Clusters, Catalog: env.Catalog, Peers: env.Peers, Placement: env.Placement,
		Admission: env.Admission, Definitions: shared.Definitions,
	})
	config.Memory = memory.NewBudget(memory.Part(256 << 20))
	if err == nil && o.Limits.queue {
		config.FlowControl, err = fairqueue.New()
	}
	return err
}

// refuseDeepObjects stops patches from building, step by step, what no body may hold.
func refuseDeepObjects(_ *kv.Tx, _ object.Ref, _, next *object.Stored) error {
	if next == nil || next.Encoding != object.JSON {
		return nil
	}
	return inputlimit.CheckJSON(next.Data)
}

type limitFlag struct {
	kind  limits.Kind
	value *int64
}

func (f limitFlag) Type() string { return "amount" }

func (f limitFlag) String() string {
	if *f.value == limits.PartOfQuota {
		return "5% of --etcd-quota"
	}
	return f.kind.Format(*f.value)
}

func (f limitFlag) Set(text string) (err error) {
	*f.value, err = limits.Parse(text)
	return err
}
