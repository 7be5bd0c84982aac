package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"gopkg.in/natefinch/lumberjack.v2"
	"k8s.io/apiserver/pkg/audit/policy"
	genericserver "k8s.io/apiserver/pkg/server"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/policy/auditlog"
)

// The log in the root directory has at most five files of 50 MB.
const auditLogName, auditLogMegabytes, auditLogBackups = "audit.log", 50, 4

// validateAudit refuses a set-up with which kube-apiserver would start and record nothing, or not what was meant.
func validateAudit(o *genericoptions.AuditOptions) error {
	if o.PolicyFile != "" {
		text, err := fileutil.ReadText(o.PolicyFile)
		if err == nil {
			err = fileutil.CheckQuotes(text)
		}
		if err == nil {
			_, err = policy.LoadPolicyFromFile(o.PolicyFile)
		}
		if err != nil {
			return fmt.Errorf("--audit-policy-file: %w", err)
		}
	} else if o.WebhookOptions.ConfigFile != "" {
		return errors.New("--audit-policy-file must be given together with --audit-webhook-config-file")
	}
	withLog := *o
	withLog.LogOptions.Path = auditLogName // else the log's other flags would go unchecked
	return errors.Join(withLog.Validate()...)
}

// auditOptions puts the log in the root directory, unless the events have somewhere else to go.
func (o *Options) auditOptions() genericoptions.AuditOptions {
	options := *o.Audit
	if log := &options.LogOptions; !o.flags.Changed("audit-log-path") && log.Path == "" && options.WebhookOptions.ConfigFile == "" {
		log.Path = filepath.Join(o.RootDirectory, auditLogName)
		if !o.flags.Changed("audit-log-maxsize") {
			log.MaxSize = auditLogMegabytes
		}
		if !o.flags.Changed("audit-log-maxbackup") {
			log.MaxBackups = auditLogBackups
		}
	}
	return options
}

// startAudit starts the backends. They are flushed after the last request has been answered.
func (s *Server) startAudit(o *Options, config *apiserver.Config) error {
	options := o.auditOptions()
	// Without a policy this starts nothing, but it makes the file, for its owner alone.
	var upstream genericserver.Config
	if err := options.ApplyTo(&upstream); err != nil {
		return fmt.Errorf("cannot set up auditing: %w", err)
	}
	if upstream.AuditBackend == nil {
		s.startTrail(options.LogOptions, config)
		return nil
	}
	stop := make(chan struct{})
	if err := upstream.AuditBackend.Run(stop); err != nil {
		return fmt.Errorf("cannot start auditing: %w", err)
	}
	s.onClose(func() error {
		close(stop)
		upstream.AuditBackend.Shutdown()
		return nil
	})
	config.AuditSink, config.AuditPolicy = upstream.AuditBackend, upstream.AuditPolicyRuleEvaluator
	return nil
}

func (s *Server) startTrail(o genericoptions.AuditLogOptions, config *apiserver.Config) {
	if o.Path == "" {
		return
	}
	log := auditlog.NewLog(os.Stdout)
	if o.Path != "-" {
		file := &lumberjack.Logger{Filename: o.Path, MaxSize: o.MaxSize, MaxBackups: o.MaxBackups, MaxAge: o.MaxAge, Compress: o.Compress}
		if o.MaxSize == 0 {
			file.MaxSize = 1 << 30 // to the flag it means no rotation, and to the logger 100 MB
		}
		s.onClose(file.Close)
		log = auditlog.NewLog(file)
	}
	s.onClose(func() error {
		log.Flush()
		return nil
	})
	config.AuditSink, config.AuditPolicy = log, auditlog.Policy()
}
