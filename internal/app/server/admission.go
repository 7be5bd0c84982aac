package server

import (
	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/base/egress"
)

// admissionOptions are the flags of admission.
type admissionOptions struct {
	allowCIDRs, denyCIDRs []string

	rule egress.Rule // set by validate
}

func (o *admissionOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.allowCIDRs, egress.AllowFlag, nil,
		"`CIDRs` in which webhooks may be called, even if private, loopback or link-local")
	flags.StringSliceVar(&o.denyCIDRs, egress.DenyFlag, nil,
		"`CIDRs` in which webhooks may not be called; the narrowest range of the two flags decides")
}

func (o *admissionOptions) validate() (err error) {
	o.rule, err = egress.ParseRule(o.allowCIDRs, o.denyCIDRs)
	return err
}

// webhookClients makes the clients with which webhooks are called.
func webhookClients(o *Options) egress.Webhooks {
	etcd := o.Etcd.Servers
	if o.embedsEtcd() {
		etcd = nil // it has no listener
	}
	return egress.NewWebhooks(o.Admission.rule, etcd)
}
