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

	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const kcpAdmin, shardAdmin = "kcp-admin", "shard-admin"

var adminGroups = map[string]string{kcpAdmin: userinfo.Admins, shardAdmin: userinfo.Masters}

// admins holds the token of each admin. Tokens lie only in the kubeconfig, and
// are kept over a restart if the token store has their hashes. Deleting either
// file so replaces them.
type admins struct {
	own map[string]string
	// restored has the users of the kubeconfigs from before a restore, by the hashes
	// of their tokens. They are good for as long as the token store is not deleted.
	restored map[string]string
}

const tokenStoreName, restoredWord = ".admin-token-store", "restored"

func fingerprint(name, token string) string {
	return name + " " + membership.TokenHash(token) + "\n"
}

func loadAdmins(o *Options) (admins, error) {
	stored, err := fileutil.ReadText(o.AdminTokenPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return admins{}, fmt.Errorf("--authentication-admin-token-path: %w", err)
	}
	previous := &clientcmdapi.Config{}
	if text, err := fileutil.ReadText(o.KubeconfigPath); err == nil {
		if previous, err = clientcmd.Load(text); err != nil {
			klog.ErrorS(err, "The admin's kubeconfig is damaged; writing one with new tokens", "path", o.KubeconfigPath)
			previous = &clientcmdapi.Config{}
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return admins{}, fmt.Errorf("--kubeconfig-path: %w", err)
	}
	a := admins{own: map[string]string{}, restored: map[string]string{}}
	for line := range strings.Lines(string(stored)) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == restoredWord && adminGroups[words[1]] != "" {
			a.restored[words[2]] = words[1]
		}
	}
	for name := range adminGroups {
		if old := previous.AuthInfos[name]; old != nil && old.Token != "" &&
			strings.Contains(string(stored), fingerprint(name, old.Token)) {
			a.own[name] = old.Token
			delete(a.restored, membership.TokenHash(old.Token))
		} else {
			a.own[name] = rand.Text()
		}
	}
	return a, nil
}

func (a admins) tokens() authn.Tokens {
	tokens := authn.Tokens{}
	for name, token := range a.own {
		tokens.Add(token, &user.DefaultInfo{Name: name, Groups: []string{adminGroups[name]}})
	}
	return tokens
}

// published returns the tokens' hashes, under a name that stays the same while the server's directory does.
func (a admins) published(o *Options) (rpc.AdminTokens, error) {
	host, errHost := os.Hostname()
	path, errPath := filepath.Abs(o.AdminTokenPath)
	tokens := rpc.AdminTokens{Replica: membership.TokenHash(host + path)[:16], Hashes: map[string]string{}, Restored: a.restored}
	for name, token := range a.own {
		tokens.Hashes[name] = membership.TokenHash(token)
	}
	return tokens, errors.Join(errHost, errPath)
}

// save writes the token store and the kubeconfig, with kcp's contexts.
func (a admins) save(o *Options, url string, rootCA []byte) error {
	config := clientcmdapi.NewConfig()
	for name, token := range a.own {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: token}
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
	if err := a.saveHashes(o); err != nil {
		return err
	}
	return fileutil.WritePrivate(o.KubeconfigPath, encoded)
}

func (a admins) saveHashes(o *Options) error {
	var store strings.Builder
	for _, name := range slices.Sorted(maps.Keys(a.own)) {
		store.WriteString(fingerprint(name, a.own[name]))
	}
	for _, hash := range slices.Sorted(maps.Keys(a.restored)) {
		store.WriteString(restoredWord + " " + a.restored[hash] + " " + hash + "\n")
	}
	return fileutil.WritePrivate(o.AdminTokenPath, []byte(store.String()))
}
