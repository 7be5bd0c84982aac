package directory

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Claimants are the names of bindings, by the resources that they claim. They
// lie in the LogicalCluster so that one precondition covers all claims on a write.
type Claimants map[schema.GroupResource][]string

// ClaimedBy returns the resources for which the binding is listed.
func (c Claimants) ClaimedBy(binding string) (resources []schema.GroupResource) {
	for resource, bindings := range c {
		if slices.Contains(bindings, binding) {
			resources = append(resources, resource)
		}
	}
	return resources
}

func readClaimants(lc *core.LogicalCluster) (Claimants, error) {
	text, listed := lc.Annotations[ClaimantsAnnotation]
	if !listed {
		return nil, nil
	}
	var byName map[string][]string
	if err := json.Unmarshal([]byte(text), &byName); err != nil {
		return nil, fmt.Errorf("the annotation %s is damaged: %w", ClaimantsAnnotation, err)
	}
	claimants := make(Claimants, len(byName))
	for name, bindings := range byName {
		claimants[schema.ParseGroupResource(name)] = bindings
	}
	return claimants, nil
}

// SetClaims lists the binding for exactly these resources.
func SetClaims(lc *core.LogicalCluster, binding string, resources []schema.GroupResource) error {
	claimants, err := readClaimants(lc)
	if err != nil {
		return err
	}
	byName := map[string][]string{}
	for resource, bindings := range claimants {
		if others := slices.DeleteFunc(bindings, func(name string) bool { return name == binding }); len(others) > 0 {
			byName[resource.String()] = others
		}
	}
	for _, resource := range resources {
		bindings := slices.Concat(byName[resource.String()], []string{binding})
		slices.Sort(bindings)
		byName[resource.String()] = slices.Compact(bindings)
	}
	if len(byName) == 0 {
		delete(lc.Annotations, ClaimantsAnnotation)
		return nil
	}
	encoded, err := json.Marshal(byName)
	object.Annotate(lc, ClaimantsAnnotation, string(encoded))
	return err
}
