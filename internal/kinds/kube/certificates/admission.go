package certificates

import (
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

// signerRights checks the verbs on signers, a resource that exists only in roles.
type signerRights struct {
	authorizer authorizer.UnconditionalAuthorizer
}

func (s signerRights) admit(r *admissionchain.Request[signingRequest]) error {
	switch {
	case r.New == nil:
		return nil
	case r.Old == nil:
		return refuseMasters(r)
	case r.GetSubresource() == "approval":
		return s.require(r, "approve")
	case r.GetSubresource() == "status" && !equality.Semantic.DeepEqual(r.Old.Status, r.New.Status):
		return s.require(r, "sign")
	}
	return nil
}

// require accepts the verb on the request's signer, or on all signers of its domain.
func (s signerRights) require(r *admissionchain.Request[signingRequest], verb string) error {
	signer := r.Old.Spec.SignerName
	domain, _, _ := strings.Cut(signer, "/")
	var failure error
	for _, name := range []string{signer, domain + "/*"} {
		decision, _, err := s.authorizer.Authorize(r.Context(), authorizer.AttributesRecord{
			User: r.GetUserInfo(), Verb: verb, ResourceRequest: true,
			APIGroup: certificatesv1.GroupName, APIVersion: "*", Resource: "signers", Name: name,
		})
		if decision == authorizer.DecisionAllow {
			return nil
		}
		if err != nil {
			failure = err
		}
	}
	if failure != nil {
		return failure
	}
	return r.Forbid("user not permitted to %s requests with signerName %q", verb, signer)
}

func refuseMasters(r *admissionchain.Request[signingRequest]) error {
	const signer = certificatesv1.KubeAPIServerClientSignerName
	if r.New.Spec.SignerName != signer {
		return nil
	}
	parsed, err := parseRequest(r.New.Spec.Request)
	if err != nil {
		return r.Forbid("failed to parse CSR: %v", err)
	}
	if slices.Contains(parsed.Subject.Organization, user.SystemPrivilegedGroup) {
		return r.Forbid("use of %s signer with %s group is not allowed", signer, user.SystemPrivilegedGroup)
	}
	return nil
}
