package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// embedded is the value of --etcd-servers that runs etcd in the process.
const embedded = "embedded"

// DefaultRootDirectory is that of the root shard.
const DefaultRootDirectory = ".coppice"

// Options are the flags of "coppice start". Their names are kcp's where kcp has one.
type Options struct {
	// Console is no flag. Without it the server has none.
	Console Console

	JoinFile       string
	JoinTimeout    time.Duration
	AllowDifferent []string
	TakeOver       bool
	RootDirectory  string
	KubeconfigPath string
	AdminTokenPath string

	BindAddress               string
	SecurePort                int
	TLSCertFile, TLSKeyFile   string
	RootCAFile                string
	BaseURL, ExternalURL      string
	VirtualWorkspaceURL       string
	ShardLabels               map[string]string
	Profiling, HomeWorkspaces bool
	HomeCreatorGroups         []string
	ShutdownDelay             time.Duration

	Etcd          etcd.External
	EtcdDirectory string
	Store         kv.Options

	Authentication  authn.Options
	ServiceAccounts serviceaccount.Options
	Authorization   authz.Options
	Kinds           kindOptions
	Admission       admissionOptions
	Limits          limitOptions
	Audit           *genericoptions.AuditOptions
	Encryption      encryptionOptions
	Backups         backupOptions

	// flags tell which options were given.
	flags *pflag.FlagSet
}

// AddFlags registers the options, with their defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	o.flags = flags
	flags.StringVar(&o.JoinFile, "join", "", "join `file` from coppice invite; the directory then defaults to .coppice-<name>, "+
		"and the address and port to what its URL requires")
	flags.DurationVar(&o.JoinTimeout, "join-timeout", 20*time.Second, "how long a new member waits for the root shard")
	flags.StringSliceVar(&o.AllowDifferent, membership.AllowDifferentFlag, nil,
		"`settings` that are meant to differ from the root shard's, or from those of the running replicas; * for all")
	flags.BoolVar(&o.TakeOver, membership.TakeOverFlag, false,
		"let a root shard start on an external etcd that has run under another members' CA")
	flags.StringVar(&o.RootDirectory, "root-directory", DefaultRootDirectory,
		"`directory` for the data, the certificates and admin.kubeconfig")
	flags.StringVar(&o.KubeconfigPath, "kubeconfig-path", "",
		"`file` to write the admin's kubeconfig to (default admin.kubeconfig in the root directory)")
	flags.StringVar(&o.AdminTokenPath, "authentication-admin-token-path", "",
		"`file` for the hashes of the admin's tokens (default .admin-token-store in the root directory)")

	flags.StringVar(&o.BindAddress, "bind-address", "127.0.0.1", "IP `address` to listen on; 0.0.0.0 for all")
	flags.IntVar(&o.SecurePort, "secure-port", 6443, "`port` to serve HTTPS on; 0 takes a free one")
	flags.StringVar(&o.TLSCertFile, "tls-cert-file", "", "PEM `file` of the serving certificate and its chain (default: one is made)")
	flags.StringVar(&o.TLSKeyFile, "tls-private-key-file", "", "PEM `file` of the serving certificate's key")
	flags.StringVar(&o.RootCAFile, "root-ca-file", "",
		"PEM `file` of the authorities that clients should trust, for kube-root-ca.crt and kubeconfigs (default: the serving chain)")
	flags.StringVar(&o.BaseURL, "shard-base-url", "", "`URL` that reaches this server directly (default: its own address)")
	flags.StringVar(&o.ExternalURL, "shard-external-url", "", "`URL` that users are given (default: the base URL)")
	flags.StringVar(&o.VirtualWorkspaceURL, "shard-virtual-workspace-url", "",
		"`URL` that controllers are given for virtual workspaces (default: the base URL)")
	flags.StringToStringVar(&o.ShardLabels, "shard-labels", nil,
		"`labels` that each start sets on this server's Shard, as in region=eu,tier=gold")
	flags.DurationVar(&o.ShutdownDelay, "shutdown-delay-duration", 0,
		"time for which a server that is told to stop goes on serving, while /readyz fails")
	flags.BoolVar(&o.Profiling, "profiling", true, "serve /debug/pprof/ to system:masters")
	flags.BoolVar(&o.HomeWorkspaces, "enable-home-workspaces", true, "give each user a home workspace, ~, on request")
	flags.StringSliceVar(&o.HomeCreatorGroups, "home-workspaces-home-creator-groups",
		[]string{"system:authenticated"}, "`groups` whose members may have a home workspace")

	flags.StringSliceVar(&o.Etcd.Servers, "etcd-servers", []string{embedded}, "`URLs` of an external etcd")
	flags.StringVar(&o.Etcd.CAFile, "etcd-cafile", "", "PEM `file` of the authorities of the external etcd")
	flags.StringVar(&o.Etcd.CertFile, "etcd-certfile", "", "PEM `file` of the client certificate for the external etcd")
	flags.StringVar(&o.Etcd.KeyFile, "etcd-keyfile", "", "PEM `file` of that certificate's key")
	flags.StringVar(&o.Store.Prefix, "etcd-prefix", kv.DefaultPrefix, "`prefix` of all keys in etcd")
	flags.StringVar(&o.EtcdDirectory, "embedded-etcd-directory", "",
		"`directory` of the embedded etcd (default etcd-server in the root directory)")
	flags.Var((*byteSize)(&o.Etcd.Quota), "etcd-quota",
		"etcd's quota; growth stops at 80% of it, and for admins at 90% (default 16Gi when embedded, else what etcd reports, else 2Gi)")
	flags.DurationVar(&o.Store.CompactEvery, "etcd-compaction-interval", kv.DefaultCompactEvery,
		"least time for which old revisions are kept; 0 leaves compaction to an external etcd")
	o.Store.CacheBytes = memory.Part(kv.DefaultCacheBytes)
	flags.Var((*byteSize)(&o.Store.CacheBytes), "cache-size", "bound on all caches together")

	o.Encryption.addFlags(flags)
	o.Backups.addFlags(flags)
	o.Authentication.AddFlags(flags)
	o.ServiceAccounts.AddFlags(flags)
	o.Authorization.AddFlags(flags)
	o.Kinds.addFlags(flags)
	o.Admission.addFlags(flags)
	o.Limits.addFlags(flags)
	o.Audit = genericoptions.NewAuditOptions()
	o.Audit.AddFlags(flags)
}

func (o *Options) embedsEtcd() bool { return slices.Equal(o.Etcd.Servers, []string{embedded}) }

// complete fills in the defaults that depend on other options, and checks all that needs no file or socket.
func (o *Options) complete() error {
	o.KubeconfigPath = cmp.Or(o.KubeconfigPath, filepath.Join(o.RootDirectory, "admin.kubeconfig"))
	o.AdminTokenPath = cmp.Or(o.AdminTokenPath, filepath.Join(o.RootDirectory, tokenStoreName))
	o.EtcdDirectory = cmp.Or(o.EtcdDirectory, filepath.Join(o.RootDirectory, "etcd-server"))
	if o.Store.CompactEvery == 0 && !o.embedsEtcd() {
		o.Store.CompactEvery, o.Store.NeverCompact = kv.DefaultCompactEvery, true
	}
	switch {
	case o.RootDirectory == "":
		return errors.New("--root-directory must not be empty")
	case net.ParseIP(o.BindAddress) == nil:
		return fmt.Errorf("--bind-address: %q is not an IP address", o.BindAddress)
	case o.SecurePort < 0 || o.SecurePort > 65535:
		return fmt.Errorf("--secure-port: %d is not between 0 and 65535", o.SecurePort)
	case (o.TLSCertFile == "") != (o.TLSKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-private-key-file must be given together")
	case (o.Etcd.CertFile == "") != (o.Etcd.KeyFile == ""):
		return errors.New("--etcd-certfile and --etcd-keyfile must be given together")
	case len(o.Etcd.Servers) == 0:
		return errors.New("--etcd-servers must not be empty")
	case o.embedsEtcd() && (o.Etcd.CAFile != "" || o.Etcd.CertFile != ""):
		return errors.New("--etcd-cafile and --etcd-certfile need --etcd-servers")
	case (o.Etcd.CAFile != "" || o.Etcd.CertFile != "") &&
		slices.ContainsFunc(o.Etcd.Servers, func(s string) bool { return strings.HasPrefix(s, "http://") }):
		return errors.New("--etcd-cafile and --etcd-certfile need https:// in --etcd-servers")
	case o.ShutdownDelay < 0:
		return errors.New("--shutdown-delay-duration must not be negative")
	case o.JoinTimeout <= 0:
		return errors.New("--join-timeout must be positive")
	case o.Store.CompactEvery <= 0:
		return errors.New("--etcd-compaction-interval must be positive, or 0 for an external etcd that compacts by itself")
	}
	for flag, value := range map[string]*string{
		"base": &o.BaseURL, "external": &o.ExternalURL, "virtual-workspace": &o.VirtualWorkspaceURL,
	} {
		*value = strings.TrimRight(*value, "/")
		if *value != "" && !isURL(*value, "https") {
			return fmt.Errorf("--shard-%s-url: %q is not an https:// URL", flag, *value)
		}
	}
	if err := scheduling.ValidateLabels(o.ShardLabels); err != nil {
		return fmt.Errorf("--shard-labels: %w", err)
	}
	for _, server := range o.Etcd.Servers {
		if !o.embedsEtcd() && !isURL(server, "http", "https") && !isURL("http://"+server, "http") {
			return fmt.Errorf("--etcd-servers: %q is not an http:// or https:// URL", server)
		}
	}
	return errors.Join(o.completeBackups(), o.Kinds.validate(), o.Admission.validate(), validateAudit(o.Audit))
}

func isURL(text string, schemes ...string) bool {
	u, err := url.Parse(text)
	return err == nil && slices.Contains(schemes, u.Scheme) && u.Hostname() != "" &&
		!strings.HasSuffix(u.Host, ":") && u.RawQuery == "" && u.User == nil
}

// byteSize is a flag in the notation of Kubernetes' quantities.
type byteSize int64

func (s *byteSize) Type() string { return "size" }
func (s *byteSize) String() string {
	return resource.NewQuantity(int64(*s), resource.BinarySI).String()
}

func (s *byteSize) Set(text string) error {
	const least = 1 << 20
	quantity, err := resource.ParseQuantity(text)
	if err != nil || quantity.Value() < least {
		return errors.New("give a size of 1Mi or more, such as 512Mi or 2Gi")
	}
	*s = byteSize(quantity.Value())
	return nil
}
