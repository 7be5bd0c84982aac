package authz

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// consumerPrefix keeps a provider's policy for its consumers apart from the rights in its own workspace.
const consumerPrefix = "apis.kcp.io:binding:"

// WithinMaximalPolicy reports whether a request in a workspace passes the maximal permission policy of its resource, if that has one.
func (a *Authorizer) WithinMaximalPolicy(r *kv.Reader, in logicalcluster.ID, request authorizer.Attributes) (bool, error) {
	if !request.IsResourceRequest() {
		return true, nil
	}
	entry, err := a.catalog.Lookup(r, in, schema.GroupResource{
		Group: request.GetAPIGroup(), Resource: withoutIdentity{request}.GetResource(),
	})
	if err != nil || entry == nil || !entry.HasMaximalPolicy {
		return err == nil, err
	}
	return a.PolicyAllows(r, entry.Provider, request)
}

// PolicyAllows asks the maximal permission policy that a provider's workspace holds.
func (a *Authorizer) PolicyAllows(r *kv.Reader, provider logicalcluster.ID, request authorizer.Attributes) (bool, error) {
	if userinfo.In(request.GetUser(), userinfo.Masters) {
		return true, nil
	}
	// The user counts as they would in the provider's workspace, so a name that a tenant has lent them means nothing.
	known := userinfo.SubjectIn(provider, request.GetUser())
	grant, err := a.policy.StoredIn(r, provider).Allows(userinfo.Subject{
		Names: asConsumers(known.Names), Groups: asConsumers(known.Groups),
	}, withoutIdentity{request})
	return grant != nil, err
}

func asConsumers(names []string) []string {
	prefixed := make([]string, len(names))
	for i, name := range names {
		prefixed[i] = consumerPrefix + name
	}
	return prefixed
}

// WithoutIdentity reads "widgets:<identity>" as the widgets that it serves.
func WithoutIdentity(request authorizer.Attributes) authorizer.Attributes {
	return withoutIdentity{request}
}

type withoutIdentity struct{ authorizer.Attributes }

func (w withoutIdentity) GetResource() string {
	plural, _, _ := strings.Cut(w.Attributes.GetResource(), ":")
	return plural
}
