package virtual

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// claimedSubresource is a claim such as serviceaccounts/token. It reaches only objects that the claim on their resource covers too.
type claimedSubresource struct {
	// claimed has the subject and the verbs of the subresource.
	*claimed
	parent *claimed
}

// ruleOf is ruleFor for one request. A claim on a resource has always covered its status, and still does.
func (v *visit) ruleOf(request authorizer.Attributes) (rule, error) {
	found, err := v.ruleFor(v.reader, resourceOf(request))
	parent, isClaimed := found.(*claimed)
	if err != nil || !isClaimed || parent.subresources[request.GetSubresource()] == nil {
		return found, err
	}
	if request.GetSubresource() == "status" {
		if refusal, err := parent.refusal(request); err != nil || refusal == "" {
			return parent, err
		}
	}
	own := *parent
	own.subject.Subresource, own.verbs = request.GetSubresource(), parent.subresources[request.GetSubresource()]
	return claimedSubresource{&own, parent}, nil
}

func (c claimedSubresource) refusal(request authorizer.Attributes) (string, error) {
	if refusal, err := c.claimed.refusal(request); err != nil || refusal != "" {
		return refusal, err
	}
	if grants, err := c.AllGrants(c.reader, c.consumer, c.parent.subject); err != nil || len(grants) == 0 {
		return fmt.Sprintf("the workspace has not accepted a claim of this export on %s", c.parent.subject), err
	}
	return "", nil
}

func (c claimedSubresource) filter() object.Filter {
	return object.Filter{Visible: func(stored *object.Stored) (bool, error) {
		meta, err := stored.Meta()
		if err != nil {
			return false, err
		}
		return c.reaches(meta)
	}}
}

func (c claimedSubresource) reaches(obj metav1.Object) (bool, error) {
	own, errOwn := c.Grants(c.reader, c.consumer, c.subject, c.request.GetVerb())
	parents, errParents := c.AllGrants(c.reader, c.consumer, c.parent.subject)
	covers := func(grant apiexport.Grant) bool { return grant.Covers(obj) }
	return slices.ContainsFunc(own, covers) && slices.ContainsFunc(parents, covers), errors.Join(errOwn, errParents)
}

// writeConstraints keep an object inside the selectors. A Scale or a TokenRequest has none of its labels, and changes none.
func (c claimedSubresource) writeConstraints() admissionchain.WriteConstraints {
	return admissionchain.WriteConstraints{Check: func(a admission.Attributes) error {
		obj, writes := a.GetObject().(metav1.Object)
		if !writes || a.GetKind().Group != a.GetResource().Group {
			return nil
		}
		if reached, err := c.reaches(obj); err != nil || reached {
			return err
		}
		return admission.NewForbidden(a, errors.New(outsideSelector))
	}}
}
