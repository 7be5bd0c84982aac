package directory

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Annotations of a LogicalCluster that list a few objects of its workspace, with commas between them.
// A write anywhere else in the workspace so knows without a further read whether it concerns one.
const (
	// CachedAnnotation has <plural>.<group>=<name> for each ClusterCachedResource.
	CachedAnnotation = "coppice.internal.kcp.io/cached-resources"
	// MountsAnnotation has the name of each Workspace that is a mount.
	MountsAnnotation = "coppice.internal.kcp.io/mounts"
)

func listed(lc *core.LogicalCluster, annotation string) []string {
	if lc.Annotations[annotation] == "" {
		return nil
	}
	return strings.Split(lc.Annotations[annotation], ",")
}

// SetListed adds an item to one of those annotations, or removes it.
func (d *Directory) SetListed(tx *kv.Tx, id logicalcluster.ID, annotation, item string, present bool) error {
	return d.Edit(tx, id, func(lc *core.LogicalCluster) error {
		items := sets.New(listed(lc, annotation)...).Delete(item)
		if present {
			items.Insert(item)
		}
		delete(lc.Annotations, annotation)
		if len(items) > 0 {
			object.Annotate(lc, annotation, strings.Join(sets.List(items), ","))
		}
		return nil
	})
}
