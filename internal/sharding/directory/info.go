package directory

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Annotations of a LogicalCluster that decide how its requests are served.
const (
	// OwnersAnnotation maps each resource that is not built in to its Owner, as JSON.
	OwnersAnnotation = "internal.apis.kcp.io/resource-bindings"
	// ClaimantsAnnotation maps each claimed resource to the bindings that may have labelled its objects, as JSON.
	ClaimantsAnnotation = "internal.apis.kcp.io/resource-claims"
	// AwaitingManifestsAnnotation says why the workspace lacks manifests of its type. Nothing can be created in it meanwhile.
	AwaitingManifestsAnnotation = "internal.tenancy.kcp.io/awaiting-manifests"
	// PlacementsAnnotation is set while the workspace has Placements.
	PlacementsAnnotation = "coppice.internal.kcp.io/has-placements"
	// RequiredGroupsAnnotation lists the groups without which nobody gets in.
	RequiredGroupsAnnotation = "authorization.kcp.io/required-groups"
	// LimitPrefix starts those that replace the server's limits for this workspace.
	LimitPrefix = "coppice.dev/max-"
)

// Info is the part of a LogicalCluster that requests need.
type Info struct {
	// Tenant is the ID itself for a workspace that is one.
	ID, Tenant logicalcluster.ID
	// Path is the canonical path.
	Path              logicalcluster.Path
	Phase             core.Phase
	RequiredGroups    string
	AwaitingManifests string
	HasPlacements     bool
	Owners            map[schema.GroupResource]Owner
	Claimants         Claimants
	// Cached and Mounts have the items of CachedAnnotation and MountsAnnotation.
	Cached, Mounts []string
	// Limits are the annotations that start with LimitPrefix. It is nil for most workspaces.
	Limits map[string]string
}

// OwnedBy returns the resources that a binding has.
func (i *Info) OwnedBy(binding string) (resources []schema.GroupResource) {
	for resource, owner := range i.Owners {
		if owner.Binding == binding {
			resources = append(resources, resource)
		}
	}
	return resources
}

// Owner is the one CRD or binding that has a resource's name in a workspace.
type Owner struct {
	Binding string `json:"n,omitempty"`
	CRD     bool   `json:"c,omitempty"`
}

// Describe returns nil for nil.
func Describe(lc *core.LogicalCluster) (*Info, error) {
	if lc == nil {
		return nil, nil
	}
	id := lc.Annotations[core.ClusterAnnotation]
	info := &Info{
		ID: logicalcluster.ID(id), Tenant: logicalcluster.ID(cmp.Or(lc.Annotations[MemberAnnotation], id)),
		Path:  logicalcluster.Path(cmp.Or(lc.Annotations[core.PathAnnotation], id)),
		Phase: lc.Status.Phase, RequiredGroups: lc.Annotations[RequiredGroupsAnnotation],
		AwaitingManifests: lc.Annotations[AwaitingManifestsAnnotation], HasPlacements: lc.Annotations[PlacementsAnnotation] != "",
		Cached: listed(lc, CachedAnnotation), Mounts: listed(lc, MountsAnnotation),
	}
	for key, value := range lc.Annotations {
		if strings.HasPrefix(key, LimitPrefix) {
			if info.Limits == nil {
				info.Limits = map[string]string{}
			}
			info.Limits[key] = value
		}
	}
	var err error
	if info.Claimants, err = readClaimants(lc); err != nil {
		return nil, err
	}
	owners, err := readOwners(lc)
	info.Owners = make(map[schema.GroupResource]Owner, len(owners))
	for name, owner := range owners {
		info.Owners[schema.ParseGroupResource(name)] = owner
	}
	return info, err
}

func readOwners(lc *core.LogicalCluster) (map[string]Owner, error) {
	owners := map[string]Owner{}
	if err := json.Unmarshal([]byte(cmp.Or(lc.Annotations[OwnersAnnotation], "{}")), &owners); err != nil {
		return nil, fmt.Errorf("the annotation %s is damaged: %w", OwnersAnnotation, err)
	}
	return owners, nil
}

// SetOwner records who has the resources. The zero Owner frees them.
func SetOwner(lc *core.LogicalCluster, owner Owner, resources ...schema.GroupResource) error {
	owners, err := readOwners(lc)
	if err != nil {
		return err
	}
	for _, resource := range resources {
		owners[resource.String()] = owner
		if owner == (Owner{}) {
			delete(owners, resource.String())
		}
	}
	encoded, err := json.Marshal(owners)
	object.Annotate(lc, OwnersAnnotation, string(encoded))
	return err
}
