package initialcontent

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// addNamespaces is the work of the initializer of the type universal. A transaction holds one namespace, so it takes two.
func (p *Populator) addNamespaces(tx *kv.Tx, id logicalcluster.ID) (complete bool, err error) {
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
		if !tx.Admits(p.deps.Namespaces.Key(id, "", name)) {
			return false, nil
		}
		if err := p.deps.Namespaces.Ensure(tx, id, corekinds.NewNamespace(name)); err != nil {
			return false, err
		}
	}
	return true, nil
}
