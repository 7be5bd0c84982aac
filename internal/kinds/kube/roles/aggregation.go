package roles

import (
	"errors"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (k *Kinds) installAggregation() {
	k.aggregating = k.deps.Jobs.Register("aggregate-roles", k.aggregate)
}

// Reaggregate observes ClusterRoles, any of which may be a part of another.
func (k *Kinds) Reaggregate(tx *kv.Tx, change object.Change) error {
	k.aggregating.Add(tx, string(change.Cluster))
	return nil
}

// aggregate writes into each aggregated ClusterRole of a workspace what it
// grants, for clients to read. Decisions do not wait for it.
func (k *Kinds) aggregate(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	all, err := k.ClusterRoles.List(job.Reader, id, "")
	if err != nil {
		return err
	}
	roles := k.In(job.Reader, id)
	for _, listed := range all {
		if listed.AggregationRule == nil {
			continue
		}
		rules, _, err := roles.RulesOf("", clusterRoleRef(listed.Name))
		if err != nil {
			return err
		}
		err = job.Update(func(tx *kv.Tx) error {
			return k.ClusterRoles.Edit(tx, id, "", listed.Name, func(role *rbacv1.ClusterRole) error {
				if role.ResourceVersion == listed.ResourceVersion { // else the job has been added again
					role.Rules = distinct(rules)
				}
				return nil
			})
		})
		if errors.Is(err, kv.ErrTooLarge) {
			klog.ErrorS(err, "An aggregated ClusterRole is too large to show its rules", "cluster", id, "name", listed.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func distinct(rules []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(rules), func(rule rbacv1.PolicyRule) bool {
		text := rule.String()
		again := seen[text]
		seen[text] = true
		return again
	})
}
