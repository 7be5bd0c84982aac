package authz

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// clusterExtras tell the webhook which workspace a review is about. Being part
// of the review, they also keep its cached answers apart.
var clusterExtras = []string{"authorization.kcp.io/cluster-name", "authorization.kubernetes.io/cluster-name"}

func (a *Authorizer) askWebhook(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	who := request.GetUser()
	if a.config.webhook == nil || who == nil {
		return authorizer.DecisionNoOpinion, "", nil
	}
	var cluster []string
	if id := logicalcluster.From(ctx); id != "" {
		cluster = []string{string(id)}
	}
	for _, key := range clusterExtras {
		who = userinfo.WithExtra(who, key, cluster...)
	}
	decision, reason, err := a.config.webhook.Authorize(ctx, userinfo.AskedOf(withoutIdentity{request}, who))
	if err != nil {
		// The cause names the webhook's address, which is no business of a tenant.
		klog.ErrorS(err, "The authorization webhook failed")
		return authorizer.DecisionNoOpinion, "", apierrors.NewServiceUnavailable("the authorization webhook is unavailable; try again")
	}
	return decision, reason, nil
}
