package login

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// ParseServer takes what a person may type or paste, and returns the URL of a workspace: root, unless it names another.
func ParseServer(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	server, err := url.Parse(text)
	if err != nil || !isHTTPS(text) || server.User != nil || server.RawQuery != "" || server.Fragment != "" {
		return nil, errors.New("the server's URL must look like https://platform.example")
	}
	path := cmp.Or(client.PathIn(text), logicalcluster.Path(logicalcluster.Root))
	return url.Parse(client.BaseOf(text) + "/clusters/" + string(path))
}

// connect returns a client of a server that has the token, which may be empty, and no other credential.
func connect(cluster *clientcmdapi.Cluster, server, token string) (*rest.RESTClient, error) {
	config, err := clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{ClusterInfo: *cluster}).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.Host, config.BearerToken, config.UserAgent, config.Timeout = server, token, "coppice", callTimeout
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	return rest.UnversionedRESTClientFor(config)
}

// AskServer returns where an installation's people log in.
func AskServer(ctx context.Context, cluster *clientcmdapi.Cluster) (*access.Login, error) {
	base := client.BaseOf(cluster.Server)
	server, err := connect(cluster, base, "")
	if err != nil {
		return nil, err
	}
	at, err := client.Receive[access.Login](ctx, server.Get().AbsPath(access.LoginPath))
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return nil, fmt.Errorf("the certificate of %s comes from an unknown authority: give its file with --certificate-authority", base)
	}
	if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || err == nil && (at.Issuer == "" || at.ClientID == "") {
		return nil, fmt.Errorf("%s does not say where to log in: check the URL, or give --oidc-issuer-url and --oidc-client-id", base)
	}
	return at, err
}

// WhoAmI fails unless the server accepts a token, and lets its user into the cluster's workspace.
func WhoAmI(ctx context.Context, cluster *clientcmdapi.Cluster, token string) (string, error) {
	server, err := connect(cluster, cluster.Server, token)
	if err != nil {
		return "", err
	}
	review, err := client.Send(ctx, server.Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews"),
		&authenticationv1.SelfSubjectReview{})
	switch {
	case apierrors.IsUnauthorized(err):
		return "", errors.New("you have signed in, but the server does not accept the provider's token: its log says why")
	case apierrors.IsForbidden(err):
		return "", fmt.Errorf("you have signed in, but may not enter %s: %w", client.PathIn(cluster.Server), err)
	case err != nil:
		return "", err
	}
	return review.Status.UserInfo.Username, nil
}
