package server

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/kube/certificates"
	"github.com/coppice-dev/coppice/internal/kinds/kube/coordination"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/kube/crd"
	"github.com/coppice-dev/coppice/internal/kinds/kube/events"
	"github.com/coppice-dev/coppice/internal/resources/gc"
)

// kindOptions are the flags of the built-in kinds.
type kindOptions struct {
	EventTTL time.Duration
}

func (o *kindOptions) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.EventTTL, "event-ttl", time.Hour, "time for which an event is kept after its last change")
}

func (o *kindOptions) validate() error {
	if o.EventTTL <= 0 {
		return errors.New("--event-ttl must be positive")
	}
	return nil
}

// installPlainKinds serves the built-in kinds that nothing else in the assembly refers to, and collects garbage.
func installPlainKinds(o *Options, env *kinds.Env, coreKinds *core.Kinds) error {
	gc.CollectGarbage(env.Clusters, env.Catalog, env.Jobs, coreKinds.Immortal)
	return errors.Join(
		crd.Install(env),
		events.Install(env, o.Kinds.EventTTL),
		coordination.Install(env),
		certificates.Install(env),
	)
}
