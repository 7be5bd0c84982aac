package review

import (
	"cmp"
	"context"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// question is the part that the three access reviews share.
type question struct {
	resource *authorizationv1.ResourceAttributes
	url      *authorizationv1.NonResourceAttributes
}

func questionOf(spec *authorizationv1.SubjectAccessReviewSpec) question {
	return question{spec.ResourceAttributes, spec.NonResourceAttributes}
}

func (r reviewer) reviewAccess(ctx context.Context, review *authorizationv1.SubjectAccessReview) (err error) {
	if err := invalid(validateSpec(&review.Spec), requireEmpty(review.ObjectMeta, "must be empty")); err != nil {
		return err
	}
	review.Status, err = r.decide(ctx, subjectOf(ctx, &review.Spec), questionOf(&review.Spec))
	return err
}

func (r reviewer) reviewLocalAccess(ctx context.Context, review *authorizationv1.LocalSubjectAccessReview) (err error) {
	if err := invalid(validateSpec(&review.Spec), validateLocal(review)); err != nil {
		return err
	}
	review.Status, err = r.decide(ctx, subjectOf(ctx, &review.Spec), questionOf(&review.Spec))
	return err
}

func (r reviewer) reviewOwnAccess(ctx context.Context, review *authorizationv1.SelfSubjectAccessReview) (err error) {
	q := question{review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes}
	if err := invalid(q.validateChoice(), q.validateSelectors(), requireEmpty(review.ObjectMeta, "must be empty")); err != nil {
		return err
	}
	who, _ := request.UserFrom(ctx)
	review.Status, err = r.decide(ctx, who, q)
	return err
}

// subjectOf takes a service account that names no workspace for one of the addressed one.
func subjectOf(ctx context.Context, spec *authorizationv1.SubjectAccessReviewSpec) user.Info {
	who := &user.DefaultInfo{Name: spec.User, UID: spec.UID, Groups: spec.Groups, Extra: map[string][]string{}}
	for key, values := range spec.Extra {
		who.Extra[key] = values
	}
	return userinfo.WithDefaultHome(who, logicalcluster.From(ctx))
}

func (r reviewer) decide(ctx context.Context, who user.Info, q question) (authorizationv1.SubjectAccessReviewStatus, error) {
	attributes := q.attributes(who)
	status := authorizationv1.SubjectAccessReviewStatus{EvaluationError: describeIgnored(attributes)}
	var err error
	if caller, _ := request.UserFrom(ctx); object.TargetFrom(ctx).DeepReview && userinfo.In(caller, userinfo.Masters) {
		if status.Allowed, err = r.access.Granted(ctx, logicalcluster.From(ctx), attributes); !status.Allowed {
			status.Reason = userinfo.AccessDenied
		}
		return status, err
	}
	var decision authorizer.Decision
	decision, status.Reason, err = r.access.Authorize(ctx, attributes)
	status.Allowed, status.Denied = decision == authorizer.DecisionAllow, decision == authorizer.DecisionDeny
	return status, err
}

func (q question) attributes(who user.Info) authorizer.AttributesRecord {
	a := q.resource
	if a == nil {
		return authorizer.AttributesRecord{User: who, Verb: q.url.Verb, Path: q.url.Path}
	}
	record := authorizer.AttributesRecord{
		User: who, Verb: a.Verb, ResourceRequest: true, Namespace: a.Namespace, Name: a.Name,
		APIGroup: a.Group, APIVersion: cmp.Or(a.Version, "*"), Resource: a.Resource, Subresource: a.Subresource,
	}
	record.FieldSelectorRequirements, record.FieldSelectorParsingErr = fieldRequirements(a.FieldSelector)
	record.LabelSelectorRequirements, record.LabelSelectorParsingErr = labelRequirements(a.LabelSelector)
	return record
}

// describeIgnored names the selectors that were left out, which can only have made the question broader.
func describeIgnored(a authorizer.AttributesRecord) string {
	var notes []string
	if a.FieldSelectorParsingErr != nil {
		notes = append(notes, "spec.resourceAttributes.fieldSelector ignored due to parse error")
	}
	if a.LabelSelectorParsingErr != nil {
		notes = append(notes, "spec.resourceAttributes.labelSelector ignored due to parse error")
	}
	return strings.Join(notes, "; ")
}

func (r reviewer) reviewOwnRules(ctx context.Context, review *authorizationv1.SelfSubjectRulesReview) error {
	if review.Spec.Namespace == "" {
		return apierrors.NewBadRequest("no namespace on request")
	}
	who, _ := request.UserFrom(ctx)
	rules, incomplete, err := r.access.Rules(ctx, who, review.Spec.Namespace)
	*review = authorizationv1.SelfSubjectRulesReview{}
	status := &review.Status
	status.Incomplete = incomplete
	if incomplete {
		status.EvaluationError = "webhook authorizer does not support user rule resolution"
	}
	for _, rule := range rules {
		if len(rule.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{
				Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs,
			})
		} else {
			status.ResourceRules = append(status.ResourceRules, authorizationv1.ResourceRule{
				Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
			})
		}
	}
	return err
}
