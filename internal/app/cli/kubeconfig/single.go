package kubeconfig

import (
	"cmp"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// ForSelf returns a kubeconfig for one workspace with the client's own credentials, flags included.
// It refers to the same files as the client, by absolute paths.
func ForSelf(c *client.Client, path logicalcluster.Path) (*clientcmdapi.Config, error) {
	raw, err := c.Flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, err
	}
	active, rest := c.Flags.Active(&raw), c.Config
	cluster := cmp.Or(raw.Clusters[active.Cluster], &clientcmdapi.Cluster{}).DeepCopy()
	cluster.Server, cluster.TLSServerName, cluster.InsecureSkipTLSVerify = c.URL(path), rest.ServerName, rest.Insecure
	cluster.CertificateAuthority, cluster.CertificateAuthorityData = rest.CAFile, rest.CAData
	cluster.ProxyURL = cmp.Or(*c.Flags.ProxyURL, cluster.ProxyURL)
	user := &clientcmdapi.AuthInfo{
		ClientCertificate: rest.CertFile, ClientCertificateData: rest.CertData, ClientKey: rest.KeyFile, ClientKeyData: rest.KeyData,
		Token: rest.BearerToken, TokenFile: rest.BearerTokenFile, Username: rest.Username, Password: rest.Password,
		Impersonate: rest.Impersonate.UserName, ImpersonateUID: rest.Impersonate.UID,
		ImpersonateGroups: rest.Impersonate.Groups, ImpersonateUserExtra: rest.Impersonate.Extra,
		AuthProvider: rest.AuthProvider, Exec: rest.ExecProvider.DeepCopy(),
	}
	directory, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	paths := append(clientcmd.GetClusterFileReferences(cluster), clientcmd.GetAuthInfoFileReferences(user)...)
	return single(path, cluster, cmp.Or(active.AuthInfo, "user"), user, active.Namespace), clientcmd.ResolvePaths(paths, directory)
}

// ForOther returns a kubeconfig for one workspace that needs no other file, and has nothing of the client's credentials.
func ForOther(c *client.Client, path logicalcluster.Path, user, token, namespace string) (*clientcmdapi.Config, error) {
	cluster := &clientcmdapi.Cluster{
		Server: c.URL(path), TLSServerName: c.Config.ServerName, InsecureSkipTLSVerify: c.Config.Insecure,
		CertificateAuthorityData: c.Config.CAData,
	}
	if c.Config.CAFile != "" {
		var err error
		if cluster.CertificateAuthorityData, err = os.ReadFile(c.Config.CAFile); err != nil {
			return nil, err
		}
	}
	return single(path, cluster, user, &clientcmdapi.AuthInfo{Token: token}, namespace), nil
}

func single(
	path logicalcluster.Path, cluster *clientcmdapi.Cluster, userName string, user *clientcmdapi.AuthInfo, namespace string,
) *clientcmdapi.Config {
	name := string(path)
	return &clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{userName: user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: userName, Namespace: namespace}},
		CurrentContext: name,
	}
}
