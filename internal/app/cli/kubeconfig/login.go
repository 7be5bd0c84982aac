package kubeconfig

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/login"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// CredentialCommand is the command of ours that a login's user runs, with the path of its session.
const CredentialCommand = "credential"

// Login is a cluster, a user and a context that all have one name.
type Login struct {
	Name    string
	Cluster *clientcmdapi.Cluster
	// Program is this one, and Session the file from which it serves tokens.
	Program, Session string
}

// SessionOf returns the session of a user that a login has made, and "" for any other.
func SessionOf(user *clientcmdapi.AuthInfo) string {
	if user == nil || user.Exec == nil || len(user.Exec.Args) != 2 || user.Exec.Args[0] != CredentialCommand ||
		!strings.HasSuffix(filepath.Dir(user.Exec.Args[1]), login.Directory) {
		return ""
	}
	return user.Exec.Args[1]
}

// Check refuses a name that anything but a login at the same server has. Its contexts would send the new token to another server.
func (l Login) Check(config *clientcmdapi.Config) error {
	cluster, user := config.Clusters[l.Name], config.AuthInfos[l.Name]
	taken := cluster != nil || user != nil || config.Contexts[l.Name] != nil
	if l.Name == current || l.Name == previous ||
		taken && (SessionOf(user) == "" || cluster == nil || client.BaseOf(cluster.Server) != client.BaseOf(l.Cluster.Server)) {
		return fmt.Errorf("the kubeconfig uses the name %q for something else: choose another with --context", l.Name)
	}
	return nil
}

// Add writes the login, and creates the first of the files if there is none. With enter it makes its context the current one.
func (l Login) Add(paths []string, enter bool) error {
	if First(paths) == paths[0] {
		if err := ensure(paths[0]); err != nil {
			return err
		}
	}
	return update(paths, func(e *editor) error {
		if err := l.Check(e.merged); err != nil {
			return err
		}
		e.changes.AuthInfos[l.Name] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			Command: l.Program, Args: []string{CredentialCommand, l.Session}, InstallHint: "coppice has moved: run coppice login again.",
		}}
		if enter {
			e.changes.Clusters[l.Name], e.changes.CurrentContext = l.Cluster, l.Name
			e.setContext(l.Name, cmp.Or(e.merged.Contexts[l.Name], &clientcmdapi.Context{}), l.Name)
			e.changes.Contexts[l.Name].AuthInfo = l.Name
		}
		return nil
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// First returns the file that gets all changes.
func First(paths []string) string { return paths[max(slices.IndexFunc(paths, exists), 0)] }

func ensure(path string) error {
	if exists(path) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return fileutil.WritePrivate(path, []byte("apiVersion: v1\nkind: Config\n"))
}

// RemoveUser deletes a user from all the files, with its contexts and the clusters that only those use.
// If one of them is the current context, former takes its place.
func RemoveUser(paths []string, user, former string) error {
	merged, err := (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load()
	if err != nil {
		return err
	}
	contexts, clusters, needed := sets.New[string](), sets.New[string](), sets.New[string]()
	for name, context := range merged.Contexts {
		if context.AuthInfo == user {
			contexts.Insert(name)
			clusters.Insert(context.Cluster)
		} else {
			needed.Insert(context.Cluster)
		}
	}
	if merged.Contexts[former] == nil || contexts.Has(former) {
		former = ""
	}
	gone := removal{contexts: contexts, clusters: clusters.Difference(needed), users: sets.New(user), former: former}
	for _, path := range slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !exists(path) }) {
		own, err := clientcmd.LoadFromFile(path)
		if err == nil && len(gone.from(own)) > 0 { // a file that has none of them may be read-only
			err = update([]string{path}, func(e *editor) error {
				e.removal = &gone
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removal names the entries to delete.
type removal struct {
	contexts, clusters, users sets.Set[string]
	former                    string
}

// from deletes them from the content of a file, and returns the edits that do the same to its text.
func (r *removal) from(config *clientcmdapi.Config) []edit {
	edits := slices.Concat(
		drop("contexts", config.Contexts, r.contexts), drop("clusters", config.Clusters, r.clusters),
		drop("users", config.AuthInfos, r.users))
	if r.contexts.Has(config.CurrentContext) {
		config.CurrentContext, edits = r.former, append(edits, edit{key: currentContextKey, value: scalar(r.former)})
	}
	return edits
}

func drop[T any](key string, entries map[string]T, names sets.Set[string]) (edits []edit) {
	for _, name := range sets.List(names) {
		if _, present := entries[name]; present {
			delete(entries, name)
			named := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar("name"), scalar(name)}}
			edits = append(edits, edit{key: key, value: named, remove: true})
		}
	}
	return edits
}

func (r *removal) apply(text []byte) ([]byte, error) {
	want, err := clientcmd.Load(text)
	if err != nil {
		return nil, err
	}
	for _, e := range r.from(want) {
		if text, err = e.apply(text); err != nil {
			return nil, err
		}
	}
	return text, verifyContent(text, want)
}
