// Package v1alpha1 holds the condition type that the kcp.io kinds share.
//
// +kubebuilder:object:generate=true
package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Severity says how much a false condition matters.
type Severity string

// The severities of a false condition.
const (
	SeverityError   Severity = "Error"
	SeverityWarning Severity = "Warning"
	SeverityInfo    Severity = "Info"
)

// Condition is one observation about an object.
type Condition struct {
	// Type names the observation, in CamelCase.
	Type string `json:"type"`
	// Status is True, False or Unknown.
	Status metav1.ConditionStatus `json:"status"`
	// Severity is Error, Warning or Info. Only false conditions have one.
	// +optional
	Severity Severity `json:"severity,omitempty"`
	// LastTransitionTime is when the status last changed.
	LastTransitionTime metav1.Time `json:"lastTransitionTime"`
	// Reason is the cause of a false condition, in CamelCase.
	// +optional
	Reason string `json:"reason,omitempty"`
	// Message explains the reason to a person.
	// +optional
	Message string `json:"message,omitempty"`
}

// Conditions holds at most one condition of each type.
type Conditions []Condition

// Get returns the condition of that type, or nil.
func (cs Conditions) Get(conditionType string) *Condition {
	if i := slices.IndexFunc(cs, func(c Condition) bool { return c.Type == conditionType }); i >= 0 {
		return &cs[i]
	}
	return nil
}

// IsTrue reports whether the condition is present and true.
func (cs Conditions) IsTrue(conditionType string) bool {
	c := cs.Get(conditionType)
	return c != nil && c.Status == metav1.ConditionTrue
}

// MarkTrue sets a condition to true.
func (cs *Conditions) MarkTrue(conditionType string) {
	cs.set(Condition{Type: conditionType, Status: metav1.ConditionTrue})
}

// MarkFalse sets a condition to false and says why.
func (cs *Conditions) MarkFalse(conditionType, reason string, severity Severity, message string) {
	cs.set(Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: reason, Severity: severity, Message: message})
}

// set moves the transition time only when the status changes.
func (cs *Conditions) set(next Condition) {
	next.LastTransitionTime = metav1.Now().Rfc3339Copy()
	current := cs.Get(next.Type)
	if current == nil {
		*cs = append(*cs, next)
		return
	}
	if current.Status == next.Status {
		next.LastTransitionTime = current.LastTransitionTime
	}
	*current = next
}
