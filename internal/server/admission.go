package server

import (
	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/core"
)

// admissionOptions are the flags of admission.
type admissionOptions struct{}

func (*admissionOptions) addFlags(*pflag.FlagSet) {}
func (*admissionOptions) validate() error         { return nil }

// webhookClients adjusts the clients with which tenants' webhooks are called.
func webhookClients(*Options) webhook.AuthenticationInfoResolverWrapper { return nil }

// installAdmission adds the plugins of the admission chain, and their kinds.
func installAdmission(*Options, *kinds.Env, *core.Kinds) error { return nil }
