package mount

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	mountsv1alpha1 "github.com/coppice-dev/coppice/apis/mounts/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// unusable says why a mount cannot serve. Its message is for the parent's admins.
type unusable struct{ reason, message string }

func (u unusable) Error() string { return u.message }

func notReady(format string, args ...any) error {
	return unusable{"MountObjectNotReady", fmt.Sprintf(format, args...)}
}

// endpoint is what a mount object says. It is shared: do not modify it.
type endpoint struct {
	// fault is set if nothing else is.
	fault       error
	url         *url.URL
	authorities *x509.CertPool
	// Only a ClusterMount has the next three.
	serverName, prefix string
	trusted            bool
	// version is a hash of all that.
	version string
}

// readEndpoint returns nil for nil.
func (m *Mounts) readEndpoint(ctx context.Context, entry *kv.Entry) (*endpoint, int, error) {
	stored, err := m.deps.Objects.Open(ctx, entry)
	if stored == nil {
		return nil, 0, err
	}
	e, status := &endpoint{}, mountsv1alpha1.MountStatus{}
	if stored.Resource == Resource {
		own, err := m.own.Open(stored)
		if err != nil {
			return nil, 0, err
		}
		status, status.CABundle = own.Status, own.Spec.CABundle
		e.serverName, e.prefix, e.trusted = own.Spec.TLSServerName, own.Spec.ImpersonationPrefix, egress.Trusted(own.Annotations)
	} else if text := stored.Member("status"); text != nil && json.Unmarshal(text, &status) != nil {
		fault := notReady("the mount object's status.URL and status.phase must be text, and status.caBundle base64")
		return &endpoint{fault: fault}, 0, nil //nolint:nilerr // The fault reports it.
	}
	if status.Phase != mountsv1alpha1.PhaseReady {
		return &endpoint{fault: notReady("the mount object's status.phase is %.100q", status.Phase)}, 0, nil
	}
	if e.url, err = parseURL(status.URL); err != nil {
		return &endpoint{fault: notReady("the mount object's status.URL %v", err)}, 0, nil
	}
	if e.authorities, err = parseAuthorities(status.CABundle); err != nil {
		return &endpoint{fault: notReady("the mount object's status.caBundle %v", err)}, 0, nil
	}
	e.version = kv.Hash(fmt.Sprintf("%q %q %q %q %t", status.URL, status.CABundle, e.serverName, e.prefix, e.trusted))
	return e, len(status.URL) + 4*len(status.CABundle), nil
}

func parseURL(text string) (*url.URL, error) {
	const longest = 2048
	parsed, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || len(text) > longest || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil ||
		strings.ContainsAny(text, "?#") {
		return nil, errors.New("must be an https:// URL with no user, query or fragment")
	}
	return parsed, nil
}

// parseAuthorities returns nil, which stands for the system's, for no text.
func parseAuthorities(bundle []byte) (*x509.CertPool, error) {
	if len(bundle) == 0 {
		return nil, nil
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(bundle) {
		return nil, errors.New("must hold certificates in PEM")
	}
	return pool, nil
}

// resolved is a mount that can serve.
type resolved struct {
	*endpoint
	// credential is nil if there is none.
	credential map[string][]byte
}

// resolve fails with unusable if the mount object or the credential is not fit.
func (m *Mounts) resolve(r *kv.Reader, parent logicalcluster.ID, ws *tenancy.Workspace) (*resolved, error) {
	ref := ws.Spec.Mount.Ref
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	entry, err := m.deps.Catalog.Find(r, parent, func(entry *catalog.Entry) bool {
		return entry.Group == kind.Group && entry.Names.Kind == kind.Kind &&
			(entry.Resource == Resource || entry.Owner != directory.Owner{})
	})
	var found *endpoint
	if entry != nil && entry.Namespaced == (ref.Namespace != "") {
		found, err = m.mountObject.Get(r, entry.Resource.Ref(parent, ref.Namespace, ref.Name).Key())
	}
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		return nil, unusable{"MountObjectNotFound", fmt.Sprintf("the %s %q does not exist", ref.Kind, path.Join(ref.Namespace, ref.Name))}
	case found.fault != nil:
		return nil, found.fault
	}
	secret, err := m.secrets.Get(r, m.deps.Secrets.Key(parent, mountsv1alpha1.CredentialNamespace, ws.Name))
	if err != nil || secret == nil {
		return &resolved{endpoint: found}, err
	}
	if problem := checkCredential(secret.Data, found.url); problem != "" {
		return nil, unusable{"InvalidCredential", fmt.Sprintf("the Secret %s/%s %s", secret.Namespace, secret.Name, problem)}
	}
	return &resolved{found, secret.Data}, nil
}

// checkCredential ties a credential to its server, so that whoever can change the address cannot have it sent elsewhere.
func checkCredential(data map[string][]byte, target *url.URL) (problem string) {
	server, err := parseURL(strings.TrimSpace(string(data[mountsv1alpha1.ServerKey])))
	switch token, certificate := tokenOf(data), data[corev1.TLSCertKey]; {
	case err != nil || server.String() != target.String():
		return "is not for the mount object's URL: its entry " + mountsv1alpha1.ServerKey + " must be the same"
	case token == "" && len(certificate) == 0:
		return "has neither the entry " + mountsv1alpha1.TokenKey + " nor " + corev1.TLSCertKey
	case strings.ContainsFunc(token, unicode.IsControl):
		return "has a token of several lines"
	}
	return ""
}

func tokenOf(credential map[string][]byte) string {
	return strings.TrimSpace(string(credential[mountsv1alpha1.TokenKey]))
}

// Target implements apiserver.Mounts.
func (m *Mounts) Target(r *kv.Reader, parent logicalcluster.ID, name string) (*apiserver.MountTarget, error) {
	unavailable := apierrors.NewServiceUnavailable("Not available. The conditions of the Workspace say why.")
	ws, err := m.workspaces.Get(r, m.deps.Workspaces.Key(parent, "", name))
	if err != nil {
		return nil, err
	}
	if ws == nil || ws.Spec.Mount == nil || ws.Status.Phase != core.PhaseReady || object.Terminating(ws) {
		return nil, unavailable
	}
	found, err := m.resolve(r, parent, ws)
	if _, unready := errors.AsType[unusable](err); unready {
		return nil, unavailable
	} else if err != nil {
		return nil, err
	}
	if found.credential == nil {
		if own, err := m.workspaceAt(r, found.url); err != nil || own != "" {
			return &apiserver.MountTarget{Workspace: own}, err
		}
	}
	target := &apiserver.MountTarget{
		URL: found.url, Version: kv.Hash(fmt.Sprintf("%s %s %s %q", parent, ws.UID, found.version, found.credential)),
		Identify: func(header http.Header, caller user.Info) { found.identify(header, userinfo.SubjectIn(parent, caller)) },
	}
	target.Transport, err = m.transportTo(found, target.Version)
	return target, err
}

// identify names the caller as the parent workspace knows them, so that another workspace's account does not pass for one of its own.
func (t *resolved) identify(header http.Header, caller userinfo.Subject) {
	if token := tokenOf(t.credential); token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	if t.prefix == "" {
		return
	}
	header.Set(authenticationv1.ImpersonateUserHeader, t.prefix+caller.Names[0])
	for _, group := range caller.Groups {
		header.Add(authenticationv1.ImpersonateGroupHeader, t.prefix+group)
	}
}

// workspaceAt returns the workspace of this installation that a URL leads to, or nothing.
func (m *Mounts) workspaceAt(r *kv.Reader, address *url.URL) (logicalcluster.Path, error) {
	shards, err := m.deps.Shards.All(r)
	for _, shard := range shards {
		for _, base := range []string{shard.Spec.BaseURL, shard.Spec.ExternalURL} {
			text, own := strings.CutPrefix(address.String(), base+"/clusters/")
			if parsed, invalid := logicalcluster.ParsePath(text); own && invalid == nil &&
				logicalcluster.ID(parsed) != logicalcluster.Wildcard {
				return parsed, nil
			}
		}
	}
	return "", err
}
