package certificates

import (
	"context"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apiserver/pkg/endpoints/request"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type (
	signingRequest = certificatesv1.CertificateSigningRequest
	condition      = certificatesv1.CertificateSigningRequestCondition
	conditionType  = certificatesv1.RequestConditionType
	behaviour      = builtin.Behaviour[signingRequest]
)

const (
	approved = certificatesv1.CertificateApproved
	denied   = certificatesv1.CertificateDenied
	failed   = certificatesv1.CertificateFailed
)

// Deps are what the package is given.
type Deps struct {
	Registry *kinds.Registry
	Objects  *object.Store
	// Authorizer runs the whole chain of authorization for the workspace in its context.
	Authorizer authorizer.Authorizer
}

// Install serves the kind.
func Install(deps Deps) error {
	const plural = "certificatesigningrequests"
	table := object.NewTypedStore[signingRequest](deps.Objects, object.BuiltIn(certificatesv1.GroupName, plural),
		object.ProtobufCodec{Version: "v1"})
	kinds.SetAdmissionHooks(deps.Registry, table, admissionchain.Hooks[signingRequest]{Validate: signerRights{deps.Authorizer}.admit})
	docs := certificatesv1.CertificateSigningRequestSpec{}.SwaggerDoc()
	return kinds.Serve(deps.Registry, catalog.Content, builtin.Kind[signingRequest]{
		GroupVersion: certificatesv1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: plural, Singular: "certificatesigningrequest", ShortNames: []string{"csr"}},
		List:         &certificatesv1.CertificateSigningRequestList{},
		Store:        table,
		Behaviour:    behaviour{Prepare: prepare, Validate: validate, Resets: []string{"spec", "status"}},
		Fields:       func(r *signingRequest) fields.Set { return fields.Set{"spec.signerName": r.Spec.SignerName} },
		Columns: []metav1.TableColumnDefinition{
			builtin.AgeColumn,
			{Name: "SignerName", Type: "string", Description: docs["signerName"]},
			{Name: "Requestor", Type: "string", Description: docs["request"]},
			{Name: "RequestedDuration", Type: "string", Description: docs["expirationSeconds"]},
			{Name: "Condition", Type: "string", Description: certificatesv1.CertificateSigningRequestStatus{}.SwaggerDoc()["conditions"]},
		},
		Cells: cells,
		Subresources: map[string]builtin.Subresource[signingRequest]{
			"status": {
				Behaviour: behaviour{Prepare: prepareStatus, Validate: validateStatus, Resets: []string{"spec", "status.conditions"}},
			},
			"approval": {
				Behaviour: behaviour{
					Prepare: prepareApproval, Validate: validateConditions, Resets: []string{"spec", "status.certificate"},
				},
			},
		},
	})
}

// prepare records who asks. Nothing but the metadata can be changed afterwards.
func prepare(ctx context.Context, next, old *signingRequest) {
	if old != nil {
		next.Spec, next.Status = old.Spec, old.Status
		return
	}
	spec := &next.Spec
	next.Status = certificatesv1.CertificateSigningRequestStatus{}
	spec.Username, spec.UID, spec.Groups, spec.Extra = "", "", nil, nil
	requester, known := request.UserFrom(ctx)
	if !known {
		return
	}
	spec.Username, spec.UID, spec.Groups = requester.GetName(), requester.GetUID(), slices.Clone(requester.GetGroups())
	spec.Extra = map[string]certificatesv1.ExtraValue{}
	for key, values := range requester.GetExtra() {
		spec.Extra[key] = slices.Clone(values)
	}
}

// prepareStatus undoes edits to the decision. Adding or removing one is left for validation to refuse.
func prepareStatus(_ context.Context, next, old *signingRequest) {
	next.Spec = old.Spec
	for i, c := range next.Status.Conditions {
		if was := find(old, c.Type); was != nil && (c.Type == approved || c.Type == denied) {
			next.Status.Conditions[i] = *was
		}
	}
	fillConditionTimes(next, old)
}

func prepareApproval(_ context.Context, next, old *signingRequest) {
	next.Spec, next.Status.Certificate = old.Spec, old.Status.Certificate
	fillConditionTimes(next, old)
}

// fillConditionTimes fills in the times that the client left out.
func fillConditionTimes(next, old *signingRequest) {
	now := metav1.Now()
	for i := range next.Status.Conditions {
		c := &next.Status.Conditions[i]
		if c.LastUpdateTime.IsZero() {
			c.LastUpdateTime = now
		}
		if was := find(old, c.Type); c.LastTransitionTime.IsZero() && was != nil && was.Status == c.Status {
			c.LastTransitionTime = was.LastTransitionTime
		}
		if c.LastTransitionTime.IsZero() {
			c.LastTransitionTime = now
		}
	}
}

// find returns the condition of that type, or nil.
func find(r *signingRequest, kind conditionType) *condition {
	if i := slices.IndexFunc(r.Status.Conditions, func(c condition) bool { return c.Type == kind }); i >= 0 {
		return &r.Status.Conditions[i]
	}
	return nil
}

func cells(r *signingRequest) []any {
	lifetime := "<none>"
	if seconds := r.Spec.ExpirationSeconds; seconds != nil {
		lifetime = duration.HumanDuration(time.Duration(*seconds) * time.Second)
	}
	state := "Pending"
	for _, decision := range []conditionType{approved, denied} {
		if find(r, decision) != nil {
			state = string(decision)
		}
	}
	if find(r, failed) != nil {
		state += ",Failed"
	}
	if len(r.Status.Certificate) > 0 {
		state += ",Issued"
	}
	return []any{builtin.Age(r), r.Spec.SignerName, r.Spec.Username, lifetime, state}
}
