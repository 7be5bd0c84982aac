package server

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/fair"
	"github.com/coppice-dev/coppice/internal/input"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/limit"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/serve"
	"github.com/coppice-dev/coppice/internal/store"
)

// limitOptions are the flags that keep tenants from crowding each other out.
type limitOptions struct {
	queue     bool
	workspace limit.Amounts
}

func (o *limitOptions) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.queue, "enable-priority-and-fairness", true, "queue requests by workspace, and answer a flood with 429")
	o.workspace = limit.Defaults
	for i := range o.workspace {
		kind := limit.Kind(i)
		flags.Var(limitFlag{kind, &o.workspace[i]}, kind.Flag(), fmt.Sprintf("most %s in a workspace that has no limit of its own", kind))
	}
}

// installLimits must come before anything is served.
func installLimits(o *Options, env *kinds.Env, config *serve.Config) (err error) {
	env.Objects.AddObserver(refuseDeepObjects)
	config.Limits, err = limit.Install(o.Limits.workspace, o.Store.CompactEvery, env.Clusters, env.Catalog, env.Admission)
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

func (f limitFlag) Type() string   { return "amount" }
func (f limitFlag) String() string { return f.kind.Format(*f.value) }

func (f limitFlag) Set(text string) (err error) {
	*f.value, err = limit.Parse(text)
	return err
}
