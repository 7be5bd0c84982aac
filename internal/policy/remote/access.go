package remote

import (
	"context"
	"errors"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// question is about a cluster-scoped object, as for the verbs bind and use.
type question struct {
	In   logicalcluster.ID `json:"in"`
	User rpc.User          `json:"user"`
	// Whole asks the whole chain of authorization, and not the roles alone.
	Whole       bool   `json:"whole,omitempty"`
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Version     string `json:"version"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	Name        string `json:"name"`
}

var askMethod = rpc.Method[question, bool]{Name: "ask"}

// Access decides in any workspace. Another shard's is asked there, so that a right which has just been granted or revoked counts.
type Access struct {
	*authz.Authorizer
	// fromCopies decides without asking any other shard.
	fromCopies *authz.Authorizer
	peers      *rpc.Peers
	placement  placement.Placement
}

// NewAccess also answers other shards.
func NewAccess(local *authz.Authorizer, peers *rpc.Peers, owners placement.Placement) *Access {
	a := &Access{local, local.WithConsistency(kv.CopiesOnly), peers, owners}
	askMethod.Serve(peers, func(ctx context.Context, _ joinfile.ID, q question) (bool, error) {
		if !owners.Owns(q.In) {
			return false, rpc.Refusal("the workspace %.100q is not on this shard", q.In)
		}
		return decideWith(ctx, local, q.In, q.Whole, authorizer.AttributesRecord{
			User: q.User.Info(), Verb: q.Verb, ResourceRequest: true,
			APIGroup: q.Group, APIVersion: q.Version, Resource: q.Resource, Subresource: q.Subresource, Name: q.Name,
		})
	})
	return a
}

// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
func (a *Access) Granted(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error) {
	return a.decide(ctx, in, false, what)
}

// Allows runs a workspace's whole chain of authorization.
func (a *Access) Allows(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error) {
	return a.decide(ctx, in, true, what)
}

func decideWith(
	ctx context.Context, a *authz.Authorizer, in logicalcluster.ID, whole bool, what authorizer.AttributesRecord,
) (bool, error) {
	if !whole {
		return a.Granted(ctx, in, what)
	}
	decision, _, err := a.Authorize(logicalcluster.With(ctx, in), what)
	return decision == authorizer.DecisionAllow, err
}

// decide lets a copy of the roles allow while their shard is down. Only the shard itself can refuse.
func (a *Access) decide(ctx context.Context, in logicalcluster.ID, whole bool, what authorizer.AttributesRecord) (bool, error) {
	if a.placement.Owns(in) || userinfo.In(what.User, userinfo.Masters) {
		return decideWith(ctx, a.Authorizer, in, whole, what)
	}
	copyAllows := func() bool {
		allowed, err := decideWith(ctx, a.fromCopies, in, whole, what)
		return allowed && err == nil
	}
	if a.peers.Suspect(a.placement.KnownOwner(in)) && copyAllows() {
		return true, nil
	}
	var allowed bool
	err := a.placement.Ask(ctx, in, func(shard string) (err error) {
		if a.placement.Owns(in) {
			allowed, err = decideWith(ctx, a.Authorizer, in, whole, what)
			return err
		}
		allowed, err = askMethod.Call(ctx, a.peers, shard, question{
			in, rpc.UserOf(what.User), whole, what.Verb, what.APIGroup, what.APIVersion, what.Resource, what.Subresource, what.Name,
		})
		return err
	})
	switch _, down := errors.AsType[*kv.Outage](err); {
	case errors.Is(err, rpc.ErrRemoved):
		return false, nil
	case down && copyAllows():
		return true, nil
	}
	return allowed, err
}
