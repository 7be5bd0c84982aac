package server

import (
	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/fair"
	"github.com/coppice-dev/coppice/internal/serve"
)

// limitOptions are the flags that keep tenants from crowding each other out.
type limitOptions struct {
	queue bool
}

func (o *limitOptions) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.queue, "enable-priority-and-fairness", true, "queue requests by workspace, and answer a flood with 429")
}

func (o *limitOptions) install(config *serve.Config) (err error) {
	if o.queue {
		config.Gate, err = fair.New()
	}
	return err
}
