package apiexport

import (
	"cmp"
	"fmt"
	"strings"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// The conditions of a binding.
const (
	// InitialBindingCompleted stays true once every resource has been served.
	InitialBindingCompleted = "InitialBindingCompleted"

	exportValid     = "APIExportValid"
	bindingUpToDate = "BindingUpToDate"
	ready           = "Ready"
	namingConflicts = "NamingConflicts"
)

// problem is why a condition is false. It has no reason if all is well.
type problem struct{ reason, message string }

func (p problem) report(status *apis.APIBindingStatus, condition string) {
	if p.reason == "" {
		status.Conditions.MarkTrue(condition)
	} else {
		status.Conditions.MarkFalse(condition, p.reason, conditions.SeverityError, p.message)
	}
}

// identityProblem says why a binding cannot pin the identity of an export, which may be nil.
func identityProblem(name string, export *apis.APIExport) problem {
	switch {
	case export == nil:
		return problem{"APIExportNotFound", fmt.Sprintf("the APIExport %q does not exist", name)}
	case export.Status.IdentityHash == "":
		return problem{"MissingIdentityHash", fmt.Sprintf("the APIExport %q has no identity yet", name)}
	}
	return problem{}
}

// publishingProblem says what is wrong with the export that a binding has pinned, which may be nil.
func publishingProblem(name string, export *loadedExport) problem {
	switch {
	case export == nil:
		return problem{"WaitingForEstablished", fmt.Sprintf("the APIExport %q has not been published yet", name)}
	case export.Withdrawn:
		return problem{"APIExportNotFound", fmt.Sprintf("the APIExport %q does not exist any more, or has another identity", name)}
	case len(export.Problems) > 0:
		return problem{"InternalError", "the APIExport is invalid: " + strings.Join(export.Problems, "; ")}
	}
	return problem{}
}

// reportConditions sets a binding's phase and conditions. Once it has had all its resources, it stays Bound and Ready.
func reportConditions(status *apis.APIBindingStatus, ofExport problem, conflicts []string) {
	outdated := ofExport
	if len(conflicts) > 0 {
		outdated = problem{namingConflicts, "unable to bind APIs: " + strings.Join(conflicts, "; ")}
	}
	status.Phase = cmp.Or(status.Phase, apis.PhaseBinding)
	if outdated.reason == "" {
		status.Phase = apis.PhaseBound
	}
	unbound := outdated
	if status.Phase == apis.PhaseBound {
		unbound = problem{}
	}
	ofExport.report(status, exportValid)
	outdated.report(status, bindingUpToDate)
	unbound.report(status, InitialBindingCompleted)
	unbound.report(status, ready)
}

func hasConflict(binding *apis.APIBinding) bool {
	if binding == nil {
		return false
	}
	upToDate := binding.Status.Conditions.Get(bindingUpToDate)
	return upToDate != nil && upToDate.Reason == namingConflicts
}
