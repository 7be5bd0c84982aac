package workloads

import (
	"fmt"
	"slices"

	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// offer is what one Placement that selects a namespace offers it.
type offer struct {
	provider logicalcluster.ID
	// members are the targets of its Location, and eligible those that take new namespaces.
	members, eligible []*workload.SyncTarget
	// invalid is set if the Location has gone, which leaves its members unknown.
	invalid bool
}

// situation is all that the choice of a namespace's target depends on.
type situation struct {
	workspace logicalcluster.ID
	provider  logicalcluster.ID
	// present is nil if the namespace has no target.
	present *workload.SyncTarget
	offers  []offer
	// hasVolumes is set if leaving the present target would lose data, and allowsLoss if the tenant accepts that.
	hasVolumes, allowsLoss bool
}

// choice has no target if the namespace is to have none, and a reason if it is not where it should be.
type choice struct {
	provider logicalcluster.ID
	target   string
	reason   string
}

// choose keeps a namespace where it is, also on a target that is cordoned or silent, unless the tenant or the provider has asked otherwise.
func choose(s situation) choice {
	best := choice{reason: assignment.Unschedulable}
	if len(s.offers) == 0 {
		best.reason = ""
	}
	// A workspace's namespaces land together, and a new target changes the order for no more workspaces than it must.
	var highest string
	for _, o := range s.offers {
		for _, target := range o.eligible {
			rank := fmt.Sprint(o.provider == s.provider, kv.Hash(string(s.workspace)+"/"+target.Name))
			if rank > highest {
				best, highest = choice{provider: o.provider, target: target.Name}, rank
			}
		}
	}
	if s.present == nil {
		return best
	}

	stay, evicting := choice{provider: s.provider, target: s.present.Name}, isEvicting(s.present)
	offered := slices.ContainsFunc(s.offers, func(o offer) bool {
		return o.provider == s.provider && (o.invalid || named(o.members, s.present.Name) != nil)
	})
	switch forced := s.allowsLoss || evicting && s.present.Spec.EvictVolumes; {
	case offered && !evicting:
	case s.hasVolumes && !forced:
		stay.reason = assignment.HasVolumes
	case best.reason != "":
		stay.reason = assignment.NoValidTarget
	default:
		return best
	}
	return stay
}
