package kubeconfig

import (
	"errors"
	"fmt"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// These name both a cluster and a context, as they do for kcp's plugins, so the two tools can take turns.
const (
	current  = "workspace.kcp.io/current"
	previous = "workspace.kcp.io/previous"
)

// Enter makes a copy of the active context current, with another server URL.
func Enter(flags *client.Flags, server string) error {
	return update(flags.Files(), func(e *editor) error {
		active, cluster, err := e.active(flags)
		if err != nil {
			return err
		}
		e.setContext(current, active, current)
		e.changes.CurrentContext = current
		return errors.Join(e.setCluster(current, cluster, server), e.remember(active, cluster))
	})
}

// Back swaps the current workspace with the previous one, and returns the URL of that.
func Back(flags *client.Flags) (server string, err error) {
	err = update(flags.Files(), func(e *editor) error {
		context := e.merged.Contexts[previous]
		if context == nil || e.merged.Clusters[context.Cluster] == nil {
			return errors.New("there is no previous workspace: enter one by its path, as in coppice ws :root")
		}
		active, left, err := e.active(flags)
		if err != nil {
			return err
		}
		cluster := e.merged.Clusters[context.Cluster]
		server, e.changes.CurrentContext = cluster.Server, current
		e.setContext(current, context, current)
		return errors.Join(e.setCluster(current, cluster, server), e.remember(active, left))
	})
	return server, err
}

// NewContext describes a context and a cluster, both with the one name, that copy the active ones.
type NewContext struct {
	Name, Server      string
	Overwrite, Switch bool
}

// Create adds them.
func (n NewContext) Create(flags *client.Flags) error {
	if n.Name == current || n.Name == previous {
		return fmt.Errorf("coppice ws overwrites the context %q: choose another name", n.Name)
	}
	return update(flags.Files(), func(e *editor) error {
		active, cluster, err := e.active(flags)
		if err != nil {
			return err
		}
		if !n.Overwrite && n.displaces(e.merged, active) {
			return fmt.Errorf("the kubeconfig already has a context or cluster %q: "+
				"choose another name, or run coppice ws create-context --overwrite", n.Name)
		}
		e.setContext(n.Name, active, n.Name)
		if n.Switch {
			e.changes.CurrentContext = n.Name
		}
		return e.setCluster(n.Name, cluster, n.Server)
	})
}

// displaces reports whether the name is taken by something else than what Create would write.
func (n NewContext) displaces(config *clientcmdapi.Config, active *clientcmdapi.Context) bool {
	cluster, context := config.Clusters[n.Name], config.Contexts[n.Name]
	return cluster != nil && cluster.Server != n.Server ||
		context != nil && (context.Cluster != n.Name || context.AuthInfo != active.AuthInfo || context.Namespace != active.Namespace)
}

func (e *editor) active(flags *client.Flags) (*clientcmdapi.Context, *clientcmdapi.Cluster, error) {
	context := flags.Active(e.merged)
	cluster := e.merged.Clusters[context.Cluster]
	if cluster == nil {
		return nil, nil, errors.New("the kubeconfig has no current context to start from: choose one with --context")
	}
	return context, cluster, nil
}

// remember saves the context that is being left, and its cluster if that is about to be overwritten.
func (e *editor) remember(context *clientcmdapi.Context, cluster *clientcmdapi.Cluster) error {
	if context.Cluster != current {
		e.setContext(previous, context, context.Cluster)
		return nil
	}
	e.setContext(previous, context, previous)
	return e.setCluster(previous, cluster, cluster.Server)
}
