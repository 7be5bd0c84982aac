package virtual

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// claimed is a resource of the consumers that the export asks for.
type claimed struct {
	*visit
	subject apiexport.Subject
	verbs   apiexport.Verbs
	// subresources are those that the export claims too, with their verbs.
	subresources map[string]apiexport.Verbs
	// builtIn is nil for another provider's resource, which has an identity instead.
	builtIn  *catalog.Entry
	identity string
}

// claimOn returns nil if no claim is about the resource.
func (v *visit) claimOn(claims []apis.PermissionClaim, resource schema.GroupResource, builtIn *catalog.Entry) *claimed {
	if builtIn != nil && builtIn.Resource != (object.Resource{}) {
		resource = builtIn.Resource.GroupResource()
	}
	var found *claimed
	for i := range claims {
		if subject, possible := v.exports.SubjectOf(&claims[i]); possible && subject.Name == resource && subject.Subresource == "" {
			if found == nil {
				found = &claimed{visit: v, subject: subject, builtIn: builtIn, identity: claims[i].IdentityHash}
			}
			found.verbs = append(found.verbs, claims[i].Verbs...)
		}
	}
	for i := 0; found != nil && i < len(claims); i++ {
		if subject, _ := v.exports.SubjectOf(&claims[i]); subject.Subresource != "" && subject.Resource == found.subject.Resource {
			if found.subresources == nil {
				found.subresources = map[string]apiexport.Verbs{}
			}
			found.subresources[subject.Subresource] = claims[i].Verbs
		}
	}
	return found
}

func (c *claimed) entry(r *kv.Reader) (*catalog.Entry, error) {
	if c.builtIn != nil {
		return c.builtIn, nil
	}
	return c.exports.ByIdentity(r, c.subject.Name, c.identity)
}

func (c *claimed) refusal(request authorizer.Attributes) (string, error) {
	verb := request.GetVerb()
	if !c.verbs.Allow(verb) {
		return fmt.Sprintf("the APIExport does not claim the verb %s on %s", verb, c.subject), nil
	}
	if c.consumer != logicalcluster.Wildcard {
		if grants, err := c.Grants(c.reader, c.consumer, c.subject, verb); err != nil || len(grants) == 0 {
			return fmt.Sprintf("the workspace has not accepted a claim of this export on %s with the verb %s", c.subject, verb), err
		}
	}
	return c.checkMaximalPolicies(c.reader, request)
}

// checkMaximalPolicies returns why the resource's own provider refuses a request, or nothing.
func (c *claimed) checkMaximalPolicies(r *kv.Reader, request authorizer.Attributes) (string, error) {
	if c.builtIn != nil {
		return "", nil
	}
	owners, err := c.exports.MaximalPoliciesOn(r, c.subject.Name, c.identity)
	if err != nil {
		return "", err
	}
	for _, owner := range owners {
		if allowed, err := c.access.PolicyAllows(r, owner, request); err != nil || !allowed {
			return "the maximal permission policy of the resource's own provider does not allow it", err
		}
	}
	return "", nil
}

func (c *claimed) filter() object.Filter {
	return object.Filter{Visible: c.shows, InBulk: c.showsInBulk, WasVisible: c.labelled, Leaving: c.leaving, Among: c.Consumers()}
}

func (c *claimed) labelled(stored *object.Stored) (bool, error) { return c.Labelled(c.subject, stored) }

func (c *claimed) leaving(stored *object.Stored) (bool, error) {
	if labelled, err := c.labelled(stored); err != nil || !labelled {
		return false, err
	}
	return c.Relabelling(c.reader, stored)
}

func (c *claimed) shows(stored *object.Stored) (bool, error) {
	return c.showsBy(stored, func() ([]apiexport.Grant, error) {
		return c.Grants(c.reader, stored.Cluster, c.subject, c.request.GetVerb())
	})
}

// covers asks only the live binding, and no label.
func (c *claimed) covers(stored *object.Stored) (bool, error) {
	grants, errGrants := c.Grants(c.reader, stored.Cluster, c.subject, c.request.GetVerb())
	meta, errMeta := stored.Meta()
	if err := errors.Join(errGrants, errMeta); err != nil {
		return false, err
	}
	return slices.ContainsFunc(grants, func(grant apiexport.Grant) bool { return grant.Covers(meta) }), nil
}

func (c *claimed) showsInBulk(page *kv.Page) (func(*object.Stored) (bool, error), error) {
	grants, err := c.GrantsIn(c.reader, page, c.subject, c.request.GetVerb())
	if grants == nil {
		return c.shows, err
	}
	return func(stored *object.Stored) (bool, error) {
		return c.showsBy(stored, func() ([]apiexport.Grant, error) { return grants[stored.Cluster], nil })
	}, nil
}

// showsBy asks for the grants of the object's workspace only if it needs them.
func (c *claimed) showsBy(stored *object.Stored, findGrants func() ([]apiexport.Grant, error)) (bool, error) {
	labelled, err := c.labelled(stored)
	if err != nil || (!labelled && c.request.GetVerb() == "watch") {
		return false, err
	}
	grants, err := findGrants()
	if err != nil || len(grants) == 0 {
		return false, err
	}
	meta, err := stored.Meta()
	return err == nil && slices.ContainsFunc(grants, func(grant apiexport.Grant) bool {
		return grant.Covers(meta) && (labelled || !c.enumerates() || !grant.Labels())
	}), err
}

const outsideSelector = "object does not match required labels: the consumer's selector does not cover it"

// writeConstraints keep what the provider writes inside the selector.
func (c *claimed) writeConstraints() admissionchain.WriteConstraints {
	if c.subject.Resource == (object.Resource{}) {
		return admissionchain.WriteConstraints{}
	}
	return admissionchain.WriteConstraints{Prepare: c.addRequiredLabels, Check: func(a admission.Attributes) error {
		obj, writes := a.GetObject().(metav1.Object)
		if !writes {
			return nil
		}
		if err := c.refuseBorrowedToken(a); err != nil {
			return err
		}
		if _, covered, err := c.grantsOn(a, obj); err != nil || covered {
			return err
		}
		return admission.NewForbidden(a, errors.New(outsideSelector))
	}}
}

// refuseBorrowedToken closes a way around the claims: the server fills a Secret of one type with any account's token.
func (c *claimed) refuseBorrowedToken(a admission.Attributes) error {
	secret, isSecret := a.GetObject().(*corev1.Secret)
	if !isSecret || secret.Type != corev1.SecretTypeServiceAccountToken {
		return nil
	}
	name := secret.Annotations[corev1.ServiceAccountNameKey]
	if old, updated := a.GetOldObject().(*corev1.Secret); updated && old.Annotations[corev1.ServiceAccountNameKey] == name {
		return nil
	}
	accounts, _ := c.exports.SubjectOf(&apis.PermissionClaim{Resource: "serviceaccounts"})
	grants, errGrants := c.Grants(c.reader, c.consumer, accounts, "get")
	account, errAccount := c.deps.Objects.Get(c.reader, accounts.Resource.Ref(c.consumer, a.GetNamespace(), name))
	if err := errors.Join(errGrants, errAccount); err != nil {
		return err
	}
	meta := &metav1.ObjectMeta{Namespace: a.GetNamespace(), Name: name}
	if account != nil {
		var err error
		if meta, err = account.Meta(); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(grants, func(grant apiexport.Grant) bool { return grant.Covers(meta) }) {
		return nil
	}
	return admission.NewForbidden(a,
		fmt.Errorf("the token of the service account %q takes an accepted claim that covers that account", name))
}

// grantsOn returns those that allow the write, and whether any covers the object.
func (c *claimed) grantsOn(a admission.Attributes, obj metav1.Object) (grants []apiexport.Grant, covered bool, err error) {
	grants, err = c.Grants(c.reader, c.consumer, c.subject, c.request.GetVerb())
	if a.GetOperation() == admission.Create { // as an apply or an update can
		grants = slices.DeleteFunc(slices.Clone(grants), func(grant apiexport.Grant) bool { return !grant.Allows("create") })
	}
	return grants, slices.ContainsFunc(grants, func(grant apiexport.Grant) bool { return grant.Covers(obj) }), err
}

func (c *claimed) addRequiredLabels(a admission.Attributes, obj metav1.Object) error {
	grants, covered, err := c.grantsOn(a, obj)
	if err != nil || covered || len(grants) == 0 {
		return err
	}
	required := grants[0].Required
	for _, key := range slices.Sorted(maps.Keys(required)) {
		if value, set := obj.GetLabels()[key]; set && value != required[key] {
			return admission.NewForbidden(a, fmt.Errorf("protected label %s must have value %s", key, required[key]))
		}
		object.Label(obj, key, required[key])
	}
	return nil
}
