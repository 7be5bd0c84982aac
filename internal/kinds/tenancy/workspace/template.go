package workspace

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Template is what a Workspace says of the LogicalCluster that it wants. It is sent between shards.
type Template struct {
	Path logicalcluster.Path `json:"path"`
	// Annotations are the Workspace's lineage, owner and required groups, whether an admin made it, and where its content comes from.
	Annotations map[string]string `json:"annotations"`
	// Tenant is the parent's.
	Tenant logicalcluster.ID `json:"tenant,omitempty"`
}

// TemplateOf returns the template of a Workspace's LogicalCluster.
func TemplateOf(parent *directory.Info, ws *tenancy.Workspace) Template {
	var kept metav1.ObjectMeta
	object.KeepAnnotations(ws, &kept, LineageAnnotation, OwnerAnnotation, directory.RequiredGroupsAnnotation, MadeByAdminAnnotation,
		RestoreAnnotation, UndeleteAnnotation)
	return Template{parent.Path.Join(ws.Name), kept.Annotations, parent.Tenant}
}

// ReferenceTo returns the spec.owner of a Workspace's LogicalCluster.
func ReferenceTo(parent logicalcluster.ID, ws *tenancy.Workspace) core.LogicalClusterOwner {
	return core.LogicalClusterOwner{
		APIVersion: tenancy.SchemeGroupVersion.String(), Resource: "workspaces", Name: ws.Name, Cluster: string(parent), UID: ws.UID,
	}
}

// IsOwnedBy reports whether a LogicalCluster, which may be nil, belongs to the Workspace with that UID.
func IsOwnedBy(lc *core.LogicalCluster, uid types.UID) bool {
	return lc != nil && lc.Spec.Owner != nil && lc.Spec.Owner.UID == uid
}

// InheritTenant reports whether the parent's tenant is news to a cluster, and then makes it the cluster's.
func InheritTenant(lc *core.LogicalCluster, tenant logicalcluster.ID) bool {
	if tenant == "" || directory.IsTenant(lc) || lc.Annotations[directory.MemberAnnotation] == string(tenant) {
		return false
	}
	object.Annotate(lc, directory.MemberAnnotation, string(tenant))
	return true
}
