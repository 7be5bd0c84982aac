package remote

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
)

// parseKubeconfig returns the current context's access to the bare server. Its
// errors continue a sentence, and never pass on the libraries', which may quote credentials.
func parseKubeconfig(text []byte) (*rest.Config, error) {
	file, err := clientcmd.Load(text)
	if err != nil {
		return nil, errors.New("cannot be parsed")
	}
	if fields := outsideFields(file); len(fields) > 0 {
		return nil, fmt.Errorf("may hold inline credentials only, but has %s", strings.Join(fields, ", "))
	}
	if names := slices.Collect(maps.Keys(file.Contexts)); file.CurrentContext == "" && len(names) == 1 {
		file.CurrentContext = names[0]
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || file.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("has no current context with a cluster and a user")
	}
	server, err := url.Parse(file.Clusters[current.Cluster].Server)
	if err != nil || server.Scheme != "https" || server.Host == "" || server.User != nil || server.RawQuery != "" {
		return nil, errors.New("must name its server as https://host, with an optional port and path")
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, errors.New("is not valid: try it with kubectl")
	}
	prefix, _, _ := strings.Cut(server.EscapedPath()+"/", "/clusters/")
	config.Host = "https://" + server.Host + strings.TrimRight(prefix, "/")
	return config, nil
}

// outsideFields names what would have the operator run a program, or read a file of its own pod.
func outsideFields(file *clientcmdapi.Config) []string {
	var fields host.Fields
	for _, cluster := range file.Clusters {
		fields.Add("certificate-authority", cluster.CertificateAuthority != "")
	}
	for _, user := range file.AuthInfos {
		fields.Add("exec", user.Exec != nil)
		fields.Add("auth-provider", user.AuthProvider != nil)
		fields.Add("tokenFile", user.TokenFile != "")
		fields.Add("client-certificate", user.ClientCertificate != "")
		fields.Add("client-key", user.ClientKey != "")
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}
