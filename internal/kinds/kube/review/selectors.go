package review

import (
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// RBAC ignores selectors, but the webhook is told of them.

func labelRequirements(wanted *authorizationv1.LabelSelectorAttributes) (labels.Requirements, error) {
	if wanted == nil {
		return nil, nil
	}
	if wanted.RawSelector != "" {
		return labels.ParseToRequirements(wanted.RawSelector)
	}
	selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: wanted.Requirements})
	if err != nil {
		return nil, err
	}
	requirements, _ := selector.Requirements()
	return requirements, nil
}

var fieldOperators = map[metav1.FieldSelectorOperator]selection.Operator{
	metav1.FieldSelectorOpIn: selection.Equals, metav1.FieldSelectorOpNotIn: selection.NotEquals,
}

func fieldRequirements(wanted *authorizationv1.FieldSelectorAttributes) (requirements fields.Requirements, _ error) {
	if wanted == nil {
		return nil, nil
	}
	if wanted.RawSelector != "" {
		selector, err := fields.ParseSelector(wanted.RawSelector)
		if err != nil {
			return nil, err
		}
		return selector.Requirements(), nil
	}
	for _, r := range wanted.Requirements {
		operator, known := fieldOperators[r.Operator]
		if !known || len(r.Values) != 1 {
			return nil, fmt.Errorf("the requirement on %q does not compare with one value", r.Key)
		}
		requirements = append(requirements, fields.Requirement{Field: r.Key, Operator: operator, Value: r.Values[0]})
	}
	return requirements, nil
}
