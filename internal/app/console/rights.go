package console

import (
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

var accessReviews = client.Resource[authorizationv1.SelfSubjectAccessReview](
	authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews"))

// question asks whether the user may do something, to decide on a link or a button. The API decides again when that is used.
type question struct {
	answer *bool
	in     logicalcluster.Path
	what   authorizationv1.SelfSubjectAccessReviewSpec
}

// may asks about a resource, which is written as in apiexports.apis.kcp.io/content. The namespace and the name may be empty.
func may(answer *bool, in logicalcluster.Path, verb, resource, namespace, name string) question {
	resource, subresource, _ := strings.Cut(resource, "/")
	parsed := schema.ParseGroupResource(resource)
	return question{answer, in, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: verb, Group: parsed.Group, Resource: parsed.Resource, Subresource: subresource, Namespace: namespace, Name: name,
	}}}
}

// mayGet asks about a URL that names no resource.
func mayGet(answer *bool, in logicalcluster.Path, path string) question {
	return question{answer, in, authorizationv1.SelfSubjectAccessReviewSpec{
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: path},
	}}
}

// The resources that several pages ask about.
const (
	workspacesResource      = "workspaces.tenancy.kcp.io"
	bindingsResource        = "apibindings.apis.kcp.io"
	exportsResource         = "apiexports.apis.kcp.io"
	roleBindingsResource    = "rolebindings.rbac.authorization.k8s.io"
	clusterBindingsResource = "clusterrolebindings.rbac.authorization.k8s.io"
)

// ask answers the questions, several at a time. What cannot be asked is not allowed, and an outage is shown as a warning.
func (v *visit) ask(questions ...question) {
	var reviews errgroup.Group
	reviews.SetLimit(8)
	for _, q := range questions {
		reviews.Go(func() error {
			review, err := accessReviews.In(v.client, q.in).Create(v.ctx, &authorizationv1.SelfSubjectAccessReview{Spec: q.what})
			*q.answer = err == nil && review.Status.Allowed
			if isHidden(err) {
				return nil
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		v.warn("Some buttons may be missing, since your rights could not be checked: %v", err)
	}
}

// require keeps a form from being shown to someone who could not send it.
func (v *visit) require(in logicalcluster.Path, verb, resource, namespace, name string) error {
	q := may(nil, in, verb, resource, namespace, name)
	review, err := accessReviews.In(v.client, in).Create(v.ctx, &authorizationv1.SelfSubjectAccessReview{Spec: q.what})
	if err == nil && !review.Status.Allowed {
		return refusal(http.StatusForbidden, "You may not %s %s in %s.", verb, resource, in)
	}
	return err
}
