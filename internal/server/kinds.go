package server

import (
	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/core"
	"github.com/coppice-dev/coppice/internal/kinds/crd"
)

// kindOptions are the flags of the built-in kinds.
type kindOptions struct{}

func (*kindOptions) addFlags(*pflag.FlagSet) {}
func (*kindOptions) validate() error         { return nil }

// installKinds serves the built-in kinds that nothing else in the assembly refers to.
func installKinds(_ *Options, env *kinds.Env, _ *core.Kinds) error { return crd.Install(env) }
