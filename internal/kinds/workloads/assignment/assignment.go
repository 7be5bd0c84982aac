// Package assignment is what the scheduler, the view, the agent and the command line agree on: which target has a namespace,
// and the metadata by which they hand it over.
//
// Start with Assignment in assignment.go.
package assignment

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

// Annotation holds a Namespace's Assignment as JSON. Only the server can write it.
const Annotation = admissionchain.ClosedDomain + "/assignment"

// What agents write. A tenant that forges any of it can harm only its own workloads.
const (
	// HandoverAnnotation is Assignment.Handover, on an object that no longer needs its copy on the previous target.
	HandoverAnnotation = "workload.kcp.io/handed-over"
	// VolumesAnnotation is on a Namespace while its copy has PersistentVolumeClaims, which may have outlived their StatefulSet.
	VolumesAnnotation = "workload.kcp.io/has-volumes"
	// TargetLabel has the Key of the target, on the events that its agent makes.
	TargetLabel = "workload.kcp.io/sync-target"
)

// The reasons of a Namespace's condition NamespaceScheduled.
const (
	Scheduled     = "Scheduled"
	Moving        = "Moving"
	Removing      = "Removing"
	HasVolumes    = "HasVolumes"
	NoValidTarget = "NoValidTarget"
	Unschedulable = "Unschedulable"
)

// Assignment says which targets of one provider see a namespace. It is stored: fields may be added, but never changed.
type Assignment struct {
	Provider logicalcluster.ID `json:"provider"`
	// Target runs the namespace, and reports its status.
	Target string `json:"target,omitempty"`
	// Previous keeps its copies running until each object has the HandoverAnnotation with the value of Handover.
	Previous string `json:"previous,omitempty"`
	Handover string `json:"handover,omitempty"`
	// Leaving are removing their copies. Each is done when it has taken its Finalizer off the Namespace.
	Leaving []string `json:"leaving,omitempty"`
}

// Of returns the zero Assignment for a namespace that has none, which may be nil.
func Of(annotations map[string]string) (a Assignment, _ error) {
	if text := annotations[Annotation]; text != "" {
		if err := json.Unmarshal([]byte(text), &a); err != nil {
			return a, fmt.Errorf("the annotation %s is damaged: %w", Annotation, err)
		}
	}
	return a, nil
}

// String is the value of the Annotation, or empty if no target has the namespace.
func (a Assignment) String() string {
	if len(a.Targets()) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(a) //nolint:errchkjson // It has only strings.
	return string(encoded)
}

// Targets returns all that see the namespace.
func (a Assignment) Targets() []string {
	return slices.DeleteFunc(append([]string{a.Target, a.Previous}, a.Leaving...), func(name string) bool { return name == "" })
}

// MoveTo makes a target, or none, the one that runs the namespace. Whichever has the copies that serve keeps them meanwhile.
func (a *Assignment) MoveTo(target, handover string) {
	if target == a.Target {
		return
	}
	serving, others := cmp.Or(a.Previous, a.Target), a.Targets()
	if target == "" || target == serving {
		serving, handover = "", ""
	}
	a.Target, a.Previous, a.Handover = target, serving, ""
	if serving != "" {
		a.Handover = handover
	}
	a.Leaving = slices.DeleteFunc(others, func(name string) bool { return name == target || name == serving })
}

// EndHandover has the previous target remove its copies.
func (a *Assignment) EndHandover() {
	a.Leaving, a.Previous, a.Handover = append(slices.Clip(a.Leaving), a.Previous), "", ""
}

// Forget takes out a target that has left, or has been deleted.
func (a *Assignment) Forget(target string) {
	switch target {
	case a.Target:
		a.Target, a.Previous, a.Handover = a.Previous, "", ""
	case a.Previous:
		a.Previous, a.Handover = "", ""
	}
	a.Leaving = slices.DeleteFunc(slices.Clone(a.Leaving), func(name string) bool { return name == target })
}

// Key stands for a target in the names of labels, annotations and finalizers.
func Key(provider logicalcluster.ID, target string) string {
	return logicalcluster.Digest(string(provider) + ":" + target)
}

// Finalizer is on a Namespace, and on each object in it, from before the target makes a copy until it has removed that.
func Finalizer(provider logicalcluster.ID, target string) string {
	return "workload.kcp.io/syncer-" + Key(provider, target)
}
