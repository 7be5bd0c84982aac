package members

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
)

const (
	configDirectory = "/etc/coppice"
	dataDirectory   = "/var/lib/coppice"
	// joinTimeout is a little less than the startup probe allows, so that the log gives the cause of a restart.
	joinTimeout = 9 * time.Minute
	// shutdownDelay lets a Service stop routing to a replica. With the server's own 20 seconds it fits the pod's grace period.
	shutdownDelay = 5 * time.Second
)

// source is a Secret or ConfigMap.
type source struct {
	kind schema.GroupVersionKind
	name string
}

func secret(name string) source    { return source{host.Secrets, name} }
func configMap(name string) source { return source{host.ConfigMaps, name} }

// file is a key that is mounted, in the folder of its volume.
type file struct {
	source
	volume, key string
}

// command is a member's arguments, and the files that they name.
type command struct {
	args  []string
	files []file
}

// flag adds nothing for a value that is zero.
func flag[T comparable](c *command, name string, value T) {
	var zero T
	if value != zero {
		// The kubelet would expand $(NAME) and $$ in the user's text.
		c.args = append(c.args, strings.ReplaceAll(fmt.Sprintf("--%s=%v", name, value), "$", "$$"))
	}
}

func (c *command) optionalBool(name string, value *bool) {
	if value != nil {
		flag(c, name, strconv.FormatBool(*value))
	}
}

// list quotes as the flags' parser expects.
func (c *command) list(name string, values []string) {
	var line strings.Builder
	w := csv.NewWriter(&line)
	_ = w.Write(values) // a Builder takes everything
	w.Flush()
	flag(c, name, strings.TrimSuffix(line.String(), "\n"))
}

func (c *command) file(name, volume string, from source, key string) {
	c.files = append(c.files, file{from, volume, key})
	flag(c, name, path.Join(configDirectory, volume, key))
}

func (c *command) webhook(prefix string, webhook v1alpha1.Webhook) {
	c.file(prefix+"-config-file", prefix, secret(webhook.ConfigSecretName), "kubeconfig")
	flag(c, prefix+"-version", webhook.Version)
}

// commandOf takes the installation's further shards if the member is a proxy.
func commandOf(m *server, root *v1alpha1.RootShard, shards []v1alpha1.Shard) (*command, error) {
	c := &command{args: []string{"proxy"}}
	if m.shard != nil {
		c.args[0] = "start"
	}
	c.file("join", "join", secret(m.joinSecret()), joinKey)
	c.file("client-ca-file", "join", secret(m.joinSecret()), clientCAKey)
	// The top of a volume belongs to root, and may hold lost+found.
	flag(c, "root-directory", path.Join(dataDirectory, "data"))
	flag(c, "bind-address", "0.0.0.0")
	flag(c, "secure-port", v1alpha1.Port)
	if root == m.obj {
		flag(c, "allow-different-settings", "*") // its replicas have one spec
		flag(c, "replace-members-ca", wantsNewAuthorities(root) && !m.hasVolume())
	} else {
		flag(c, "join-timeout", joinTimeout)
		c.list("allow-different-settings", m.settingsOfSpec())
	}
	if !m.hasVolume() {
		flag(c, "shutdown-delay-duration", shutdownDelay)
	}
	// A proxy's pod may be moved, without the member list in its directory, while the root shard is down.
	for _, shard := range shards {
		flag(c, "fallback-shard", shard.Name+"="+shard.URL())
	}
	if m.Auth != nil {
		c.authentication(m.Auth, m.shard == nil)
	}
	if m.shard != nil {
		flag(c, "shard-external-url", root.Spec.External.URL())
		c.file("encryption-key-file", keyVolume, secret(m.keySecret()), encryption.FileName)
		c.etcd(m.shard.Etcd)
		c.authorization(cmp.Or(m.shard.Authorization, root.Spec.Authorization))
		if err := c.audit(cmp.Or(m.shard.Audit, root.Spec.Audit)); err != nil {
			return nil, err
		}
	}
	if m.Logging != nil {
		flag(c, "v", m.Logging.Level)
	}
	c.args = append(c.args, m.ExtraArgs...)
	return c, nil
}

// settingsOfSpec are the settings that are the RootShard's unless the member's own spec says otherwise. The
// server need not compare them, and so a member's pods may be replaced before the root shard's.
func (m *server) settingsOfSpec() []string {
	names := []string{
		"client-ca-file", "token-auth-file", "oidc", "authentication-token-webhook-config-file", "authentication-allow-system-names",
	}
	if m.shard == nil {
		return names
	}
	return append(names, "authorization-webhook-config-file", "audit-policy-file", "audit-webhook-config-file")
}

func (c *command) etcd(etcd *v1alpha1.Etcd) {
	if etcd == nil {
		return
	}
	c.list("etcd-servers", etcd.Endpoints)
	flag(c, "etcd-prefix", etcd.Prefix)
	if etcd.TLSConfig != nil {
		from := secret(etcd.TLSConfig.SecretRef.Name)
		c.file("etcd-cafile", "etcd", from, corev1.ServiceAccountRootCAKey)
		c.file("etcd-certfile", "etcd", from, corev1.TLSCertKey)
		c.file("etcd-keyfile", "etcd", from, corev1.TLSPrivateKeyKey)
	}
}

func (c *command) authentication(auth *v1alpha1.Authentication, isProxy bool) {
	if oidc := auth.OIDC; oidc != nil {
		flag(c, "oidc-issuer-url", oidc.IssuerURL)
		flag(c, "oidc-client-id", oidc.ClientID)
		flag(c, "oidc-username-claim", oidc.UsernameClaim)
		flag(c, "oidc-username-prefix", oidc.UsernamePrefix)
		flag(c, "oidc-groups-claim", oidc.GroupsClaim)
		flag(c, "oidc-groups-prefix", oidc.GroupsPrefix)
		if ref := oidc.CAFileRef; ref != nil {
			c.file("oidc-ca-file", "oidc", secret(ref.Name), cmp.Or(ref.Key, corev1.ServiceAccountRootCAKey))
		}
	}
	if webhook := auth.Webhook; webhook != nil {
		c.webhook("authentication-token-webhook", webhook.Webhook)
		flag(c, "authentication-token-webhook-cache-ttl", webhook.CacheAuthenticationTTL)
	}
	if tokens := auth.TokenAuthFile; tokens != nil {
		c.file("token-auth-file", "tokens", secret(tokens.SecretName), cmp.Or(tokens.Key, "token.csv"))
	}
	if isProxy {
		c.list("authentication-drop-groups", auth.DropGroups)
		c.list("authentication-pass-on-groups", auth.PassOnGroups)
	}
}

func (c *command) authorization(authorization *v1alpha1.Authorization) {
	if authorization == nil || authorization.Webhook == nil {
		return
	}
	webhook := authorization.Webhook
	c.webhook("authorization-webhook", webhook.Webhook)
	flag(c, "authorization-webhook-cache-authorized-ttl", webhook.CacheAuthorizedTTL)
	flag(c, "authorization-webhook-cache-unauthorized-ttl", webhook.CacheUnauthorizedTTL)
	if len(webhook.AllowPaths) > 0 {
		c.list("authorization-always-allow-paths", append([]string{livenessPath, readinessPath}, webhook.AllowPaths...))
	}
}

func (c *command) audit(audit *v1alpha1.Audit) error {
	switch {
	case audit == nil || audit.Policy == nil && audit.Webhook == nil:
		return nil
	case audit.Policy == nil:
		return fault.Problemf(authority.InvalidSpec, "audit.webhook needs audit.policy, without which nothing would be recorded")
	}
	policy, webhook := audit.Policy.ConfigMap, audit.Webhook
	c.file("audit-policy-file", "audit-policy", configMap(policy.Name), cmp.Or(policy.Key, "policy.yaml"))
	if webhook == nil {
		flag(c, "audit-log-path", "-")
		return nil
	}
	c.webhook("audit-webhook", webhook.Webhook)
	flag(c, "audit-webhook-mode", webhook.Mode)
	flag(c, "audit-webhook-initial-backoff", webhook.InitialBackoff)
	flag(c, "audit-webhook-batch-buffer-size", webhook.BatchBufferSize)
	flag(c, "audit-webhook-batch-max-size", webhook.BatchMaxSize)
	flag(c, "audit-webhook-batch-max-wait", webhook.BatchMaxWait)
	c.optionalBool("audit-webhook-batch-throttle-enable", webhook.BatchThrottleEnable)
	flag(c, "audit-webhook-batch-throttle-burst", webhook.BatchThrottleBurst)
	flag(c, "audit-webhook-batch-throttle-qps", webhook.BatchThrottleQPS)
	c.optionalBool("audit-webhook-truncate-enabled", webhook.TruncateEnabled)
	flag(c, "audit-webhook-truncate-max-batch-size", webhook.TruncateMaxBatchSize)
	flag(c, "audit-webhook-truncate-max-event-size", webhook.TruncateMaxEventSize)
	return nil
}
