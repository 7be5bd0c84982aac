package server

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/policy/limits"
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

type limitFlag struct {
	kind  limits.Kind
	value *int64
}

func (f limitFlag) Type() string { return "amount" }

func (f limitFlag) String() string {
	if *f.value == limits.PartOfQuota {
		return "5% of --etcd-quota, at most 409Mi"
	}
	return f.kind.Format(*f.value)
}

func (f limitFlag) Set(text string) (err error) {
	*f.value, err = limits.Parse(text)
	return err
}
