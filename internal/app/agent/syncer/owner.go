package syncer

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// owner is the value of OwnerAnnotation: what an object is a copy of. The copy of a related object has no UID in it.
type owner struct {
	// Agent is empty where several agents may share a copy.
	Agent    string `json:"agent,omitempty"`
	Resource string `json:"resource"`
	identity
	// Copy is the place of the copy itself, so that a duplicate which someone makes of it is not taken for the agent's.
	Copy string `json:"copy"`
}

func (o owner) String() string {
	encoded, _ := json.Marshal(o) //nolint:errchkjson // It has only strings.
	return string(encoded)
}

// ownerOf reports false for an object that no agent has made.
func ownerOf(object metav1.Object) (o owner, ok bool) {
	err := json.Unmarshal([]byte(object.GetAnnotations()[v1alpha1.OwnerAnnotation]), &o)
	return o, err == nil && o.Copy == qualified(object.GetNamespace(), object.GetName())
}

// originalOf reports false for an object that is not this agent's copy of an original of this kind.
func (k *runningKind) originalOf(object metav1.Object) (identity, bool) {
	o, ok := ownerOf(object)
	return o.identity, ok && o.Agent == k.engine.Agent && o.Resource == k.resource() && o.UID != ""
}

func placeOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// usersOf returns the sorted keys of the labels by which a namespace or a related copy is needed.
func usersOf(object metav1.Object) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(object.GetLabels())), func(key string) bool {
		return !strings.Contains(key, "."+v1alpha1.UserDomain+"/")
	})
}
