package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/auth/authn"
	"github.com/coppice-dev/coppice/internal/files"
	"github.com/coppice-dev/coppice/internal/identity"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/shard"
)

const kcpAdmin, shardAdmin = "kcp-admin", "shard-admin"

var adminGroups = map[string]string{kcpAdmin: identity.Admins, shardAdmin: identity.Masters}

// admins holds the token of each admin. Tokens lie only in the kubeconfig, and
// are kept over a restart if the token store has their hashes. Deleting either
// file so replaces them.
type admins map[string]string

func fingerprint(name, token string) string {
	return name + " " + shard.TokenHash(token) + "\n"
}

func loadAdmins(o *Options) (admins, error) {
	stored, err := files.ReadText(o.AdminTokenPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("--authentication-admin-token-path: %w", err)
	}
	previous := &clientcmdapi.Config{}
	if text, err := files.ReadText(o.KubeconfigPath); err == nil {
		if previous, err = clientcmd.Load(text); err != nil {
			klog.ErrorS(err, "The admin's kubeconfig is damaged; writing one with new tokens", "path", o.KubeconfigPath)
			previous = &clientcmdapi.Config{}
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("--kubeconfig-path: %w", err)
	}
	a := admins{}
	for name := range adminGroups {
		if old := previous.AuthInfos[name]; old != nil && old.Token != "" && strings.Contains(string(stored), fingerprint(name, old.Token)) {
			a[name] = old.Token
		} else {
			a[name] = rand.Text()
		}
	}
	return a, nil
}

func (a admins) tokens() authn.Tokens {
	tokens := authn.Tokens{}
	for name, token := range a {
		tokens.Add(token, &user.DefaultInfo{Name: name, Groups: []string{adminGroups[name]}})
	}
	return tokens
}

// published returns the tokens' hashes, under a name that stays the same while the server's directory does.
func (a admins) published(o *Options) (peer.AdminTokens, error) {
	host, errHost := os.Hostname()
	path, errPath := filepath.Abs(o.AdminTokenPath)
	tokens := peer.AdminTokens{Replica: shard.TokenHash(host + path)[:16], Hashes: map[string]string{}}
	for name, token := range a {
		tokens.Hashes[name] = shard.TokenHash(token)
	}
	return tokens, errors.Join(errHost, errPath)
}

// save writes the token store and the kubeconfig, with kcp's contexts.
func (a admins) save(o *Options, url string, rootCA []byte) error {
	config := clientcmdapi.NewConfig()
	var store strings.Builder
	for _, name := range slices.Sorted(maps.Keys(a)) {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: a[name]}
		store.WriteString(fingerprint(name, a[name]))
	}
	for name, suffix := range map[string]string{"root": "/clusters/root", "base": "", "system:admin": "/clusters/system:admin"} {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: url + suffix, CertificateAuthorityData: rootCA}
	}
	config.Contexts = map[string]*clientcmdapi.Context{
		"root":         {Cluster: "root", AuthInfo: kcpAdmin},
		"base":         {Cluster: "base", AuthInfo: kcpAdmin},
		"system:admin": {Cluster: "system:admin", AuthInfo: shardAdmin},
		"shard-base":   {Cluster: "base", AuthInfo: shardAdmin},
	}
	config.CurrentContext = "root"
	encoded, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	if err := files.WritePrivate(o.AdminTokenPath, []byte(store.String())); err != nil {
		return err
	}
	return files.WritePrivate(o.KubeconfigPath, encoded)
}
