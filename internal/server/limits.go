package server

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/fair"
	"github.com/coppice-dev/coppice/internal/input"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/limit"
	"github.com/coppice-dev/coppice/internal/memory"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/serve"
	"github.com/coppice-dev/coppice/internal/sharing"
	"github.com/coppice-dev/coppice/internal/store"
)

// limitOptions are the flags that keep tenants from crowding each other out.
type limitOptions struct {
	queue     bool
	workspace limit.Amounts
}

func (o *limitOptions) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.queue, "enable-priority-and-fairness", true, "queue requests by tenant, and answer a flood with 429")
	o.workspace = limit.Defaults
	for i := range o.workspace {
		kind := limit.Kind(i)
		holder := "a tenant's workspaces together"
		if kind == limit.PolicyBytes {
			holder = "one workspace"
		}
		flags.Var(limitFlag{kind, &o.workspace[i]}, kind.Flag(), fmt.Sprintf("most %s in %s, unless an annotation says otherwise", kind, holder))
	}
}

// installLimits must come before anything is served.
func installLimits(o *Options, env *kinds.Env, shared *sharing.Sharing, config *serve.Config) (err error) {
	env.Objects.AddObserver(refuseDeepObjects)
	config.Limits, err = limit.Install(limit.Config{
		Limits: o.Limits.workspace, CompactEvery: o.Store.CompactEvery,
		Clusters: env.Clusters, Catalog: env.Catalog, Peers: env.Copies.Peers, Admission: env.Admission, Definitions: shared.Definitions,
	})
	config.Memory = memory.NewBudget(memory.Part(256 << 20))
	if err == nil && o.Limits.queue {
		config.Gate, err = fair.New()
	}
	return err
}

// refuseDeepObjects stops patches from building, step by step, what no body may hold.
func refuseDeepObjects(_ *store.Tx, _ object.Ref, _, next *object.Stored) error {
	if next == nil || next.Encoding != object.JSON {
		return nil
	}
	return input.CheckJSON(next.Data)
}

type limitFlag struct {
	kind  limit.Kind
	value *int64
}

func (f limitFlag) Type() string { return "amount" }

func (f limitFlag) String() string {
	if *f.value == limit.PartOfQuota {
		return "5% of --etcd-quota"
	}
	return f.kind.Format(*f.value)
}

func (f limitFlag) Set(text string) (err error) {
	*f.value, err = limit.Parse(text)
	return err
}
