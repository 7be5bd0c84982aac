package publish

import (
	"cmp"
	"context"
	"slices"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
)

// offer puts one of all the offers in the export. If consumers cannot get its schema, they still get its claims.
func (l *liveExport) offer(ctx context.Context, offer Offer, all []Offer) error {
	d, err := l.draft()
	if err != nil {
		return err
	}
	api := offer.API
	next := entry{Schema: api.Schema.Name, Source: api.Source, Exported: api.Exported, Claims: d.claimsOf(offer, all)}
	if err := d.checkFree(next, offer.Name, all); err != nil {
		return err
	}
	listed := d.listed(next.resource())
	if listed != next.Schema {
		kept := d.own.Entries[d.holder(next.resource())]
		kept.Claims = next.Claims
		problem := l.admit(ctx, offer, next, &kept)
		if problem != nil && listed != "" && fault.ReasonOf(problem, "") != "" {
			d.put(offer.Name, kept)
			err = l.save(ctx, d)
		}
		if problem != nil {
			return cmp.Or(err, problem)
		}
	}
	d.accept(offer, next)
	return l.save(ctx, d)
}

// accept is put for the schema that is offered.
func (d *draft) accept(offer Offer, next entry) {
	isNew := d.listed(next.resource()) != next.Schema
	d.put(offer.Name, next)
	if isNew && offer.AllowBreaking == next.Schema {
		authoring.AllowLoss(d.APIExport, next.Schema)
	}
}

// claimsOf leaves out the claims on resources that the export has, or is about to get.
func (d *draft) claimsOf(offer Offer, all []Offer) []apis.PermissionClaim {
	return slices.DeleteFunc(slices.Clone(offer.Claims), func(claim apis.PermissionClaim) bool {
		exports := func(other Offer) bool {
			return other.API != nil && other.API.Exported.Resource.GroupResource() == claimed(claim)
		}
		return d.listed(claimed(claim)) != "" || slices.ContainsFunc(all, exports)
	})
}

// checkFree refuses a resource that belongs to the provider, to another agent or to another of the offers.
func (d *draft) checkFree(next entry, name string, all []Offer) error {
	resource := next.resource()
	holder, listed := d.holder(resource), d.listed(resource)
	if holder != name && slices.ContainsFunc(all, func(other Offer) bool { return other.Name == holder }) {
		return fault.Problemf(Conflict, "the PublishedResource %s already publishes %s: delete one of them, or give one a projection",
			holder, resource)
	}
	if listed == "" || (holder != "" && (listed == d.own.Entries[holder].Schema || listed == next.Schema)) {
		return nil
	}
	for agent, other := range d.others {
		for _, held := range other.Entries {
			if held.resource() == resource {
				return fault.Problemf(Conflict, "%s is published by the agent %s, and this one is %s: "+
					"correct --agent-name or --published-resource-selector, or use a projection", resource, agent, d.agent)
			}
		}
	}
	return fault.Problemf(Conflict, "the export %s has %s with the schema %s, which this agent did not put there: "+
		"remove that entry from the export, or use a projection", d.Name, resource, listed)
}
