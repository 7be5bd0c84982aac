package server

import (
	"errors"
	"fmt"

	"k8s.io/apiserver/pkg/audit/policy"
	genericserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"github.com/coppice-dev/coppice/internal/serve"
)

// validateAudit refuses half a set-up, with which kube-apiserver would start and record nothing.
func validateAudit(o *genericoptions.AuditOptions) error {
	hasBackend := o.LogOptions.Path != "" || o.WebhookOptions.ConfigFile != ""
	if hasBackend != (o.PolicyFile != "") {
		return errors.New("--audit-policy-file must be given together with --audit-log-path or --audit-webhook-config-file")
	}
	if hasBackend {
		if _, err := policy.LoadPolicyFromFile(o.PolicyFile); err != nil {
			return fmt.Errorf("--audit-policy-file: %w", err)
		}
	}
	return errors.Join(o.Validate()...)
}

// startAudit starts the backends. They are flushed after the last request has been answered.
func (s *Server) startAudit(o *genericoptions.AuditOptions, config *serve.Config) error {
	var stock genericserver.Config
	if err := o.ApplyTo(&stock); err != nil {
		return fmt.Errorf("cannot set up auditing: %w", err)
	}
	if stock.AuditBackend == nil {
		return nil
	}
	stop := make(chan struct{})
	if err := stock.AuditBackend.Run(stop); err != nil {
		return fmt.Errorf("cannot start auditing: %w", err)
	}
	s.onClose(func() error {
		close(stop)
		stock.AuditBackend.Shutdown()
		return nil
	})
	config.AuditSink, config.AuditPolicy = stock.AuditBackend, stock.AuditPolicyRuleEvaluator
	return nil
}
