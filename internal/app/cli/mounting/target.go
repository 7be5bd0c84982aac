// Package mounting is what "coppice mount" does.
//
// Start with Request in mount.go. target.go reads the target's kubeconfig, of which the server gets only an address, authorities
// and one credential: it never sees a path or a command.
package mounting

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	mountsv1alpha1 "github.com/coppice-dev/coppice/apis/mounts/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// Target is one context of a kubeconfig, with the content of all the files that it names.
type Target struct {
	Spec mountsv1alpha1.ClusterMountSpec
	// Credential is the data of the mount's Secret.
	Credential map[string][]byte
}

// ReadTarget takes the named context, or else the current one. It runs no program.
func ReadTarget(path, contextName string) (*Target, error) {
	text, err := fileutil.ReadText(path)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.Load(text)
	var target *Target
	if err == nil {
		target, err = targetOf(config, cmp.Or(contextName, config.CurrentContext), filepath.Dir(path))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return target, nil
}

func targetOf(config *clientcmdapi.Config, name, directory string) (*Target, error) {
	if len(config.Contexts) == 0 {
		return nil, errors.New("it is empty, or has no context")
	}
	chosen := config.Contexts[name]
	if chosen == nil {
		return nil, fmt.Errorf("it has no context %q: choose one of %q with --target-context", name,
			slices.Sorted(maps.Keys(config.Contexts)))
	}
	cluster, who := config.Clusters[chosen.Cluster], config.AuthInfos[chosen.AuthInfo]
	if cluster == nil || who == nil {
		return nil, fmt.Errorf("the context %q lacks its cluster or its user", name)
	}
	if err := refuseUnfit(cluster, who); err != nil {
		return nil, err
	}
	var errs []error
	read := func(inline []byte, file string) []byte {
		if len(inline) > 0 || file == "" {
			return inline
		}
		if !filepath.IsAbs(file) {
			file = filepath.Join(directory, file)
		}
		text, err := fileutil.ReadText(file)
		errs = append(errs, err)
		return text
	}
	target := &Target{
		Spec: mountsv1alpha1.ClusterMountSpec{
			URL: cluster.Server, TLSServerName: cluster.TLSServerName,
			CABundle: read(cluster.CertificateAuthorityData, cluster.CertificateAuthority),
		},
		Credential: map[string][]byte{
			mountsv1alpha1.TokenKey: bytes.TrimSpace(read([]byte(who.Token), who.TokenFile)),
			corev1.TLSCertKey:       read(who.ClientCertificateData, who.ClientCertificate),
			corev1.TLSPrivateKeyKey: read(who.ClientKeyData, who.ClientKey),
		},
	}
	maps.DeleteFunc(target.Credential, func(_ string, value []byte) bool { return len(value) == 0 })
	if len(target.Credential) == 0 && errors.Join(errs...) == nil {
		return nil, fmt.Errorf("the user %q has no token and no client certificate", chosen.AuthInfo)
	}
	target.Credential[mountsv1alpha1.ServerKey] = []byte(cluster.Server)
	return target, errors.Join(errs...)
}

func refuseUnfit(cluster *clientcmdapi.Cluster, who *clientcmdapi.AuthInfo) error {
	switch {
	case who.Exec != nil || who.AuthProvider != nil:
		return errors.New("its user gets credentials from a plugin, which a server does not run: " +
			"give it a token, as of a service account in that cluster, or a client certificate")
	case who.Impersonate != "" || len(who.ImpersonateGroups) > 0:
		return errors.New("its user acts as another, and a mount would have the rights of the real one: give it that user's own credential")
	case cluster.InsecureSkipTLSVerify:
		return errors.New("it has insecure-skip-tls-verify, and a mount always checks the target's certificate: " +
			"give it certificate-authority-data")
	case cluster.ProxyURL != "":
		return errors.New("it has a proxy-url, and a mount connects directly")
	case !strings.HasPrefix(cluster.Server, "https://"):
		return errors.New("its server must be an https:// URL")
	}
	return nil
}
