package kubeconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// editor sees what all of the user's files amount to, and gathers changes.
type editor struct {
	path    string
	merged  *clientcmdapi.Config
	changes *clientcmdapi.Config
	// removal, if set, is made after the changes.
	removal *removal
}

// update writes changes to the first of the files that exists. Its entries hide those
// of the later ones, so a single rename makes all the changes or none.
func update(paths []string, change func(*editor) error) (err error) {
	first := slices.IndexFunc(paths, exists)
	if first < 0 {
		return errors.New("there is no kubeconfig to change: name one with --kubeconfig, or use coppice exec")
	}
	e := &editor{path: paths[first], changes: clientcmdapi.NewConfig()}
	unlock, err := lock(e.path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock()) }()

	if e.merged, err = (&clientcmd.ClientConfigLoadingRules{Precedence: paths, DoNotResolvePaths: true}).Load(); err != nil {
		return err
	}
	if err := change(e); err != nil {
		return err
	}
	if err := e.save(); err != nil {
		return fmt.Errorf("the kubeconfig is unchanged: %w: work on a copy, or use coppice exec", err)
	}
	return nil
}

func (e *editor) save() error {
	raw, err := os.ReadFile(e.path)
	if err != nil {
		return err
	}
	text, err := fileutil.Text(raw)
	if err == nil {
		text, err = patch(text, e.changes)
	}
	if err == nil && e.removal != nil {
		text, err = e.removal.apply(text)
	}
	if err == nil {
		text, err = fileutil.SavedLike(raw, text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", e.path, err)
	}
	return fileutil.Rewrite(e.path, text)
}

// lock takes the lock that kubectl takes to change a file.
func lock(path string) (unlock func() error, err error) {
	name := path + ".lock"
	var file *os.File
	isHeld := func(err error) bool { return errors.Is(err, fs.ErrExist) }
	err = retry.OnError(wait.Backoff{Duration: 10 * time.Millisecond, Steps: 500}, isHeld, func() (err error) {
		file, err = os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	switch {
	case isHeld(err):
		return nil, fmt.Errorf("another program is changing the kubeconfig: if none is, delete %s", name)
	case err != nil:
		return nil, fmt.Errorf("cannot change the kubeconfig: %w: work on a copy, or use coppice exec", err)
	}
	return func() error { return errors.Join(file.Close(), os.Remove(name)) }, nil
}

// setCluster writes a copy of a cluster, which may come from a file in another directory.
func (e *editor) setCluster(name string, from *clientcmdapi.Cluster, server string) error {
	cluster := from.DeepCopy()
	cluster.Server = server
	e.changes.Clusters[name] = cluster
	if cluster.LocationOfOrigin == e.path {
		return nil
	}
	return clientcmd.ResolveLocalPaths(&clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{name: cluster}})
}

func (e *editor) setContext(name string, from *clientcmdapi.Context, cluster string) {
	e.changes.Contexts[name] = from.DeepCopy()
	e.changes.Contexts[name].Cluster = cluster
}
