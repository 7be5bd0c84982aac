// Package fault has the errors that the operator and the agent report in conditions and events.
//
// Start with Problem in fault.go.
package fault

import (
	"errors"
	"fmt"
)

// Problem is an error that people can act on, with the reason under which a condition or an event reports it.
type Problem struct{ Reason, Message string }

func (p *Problem) Error() string { return p.Message }

// Problemf returns a Problem.
func Problemf(reason, format string, args ...any) error {
	return &Problem{reason, fmt.Sprintf(format, args...)}
}

// ReasonOf returns the reason of a Problem, and the fallback for any other error.
func ReasonOf(err error, fallback string) string {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem.Reason
	}
	return fallback
}
