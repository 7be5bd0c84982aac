package certificates

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/util/cert"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

const (
	minLifetimeSeconds = 600
	legacySigner       = "kubernetes.io/legacy-unknown"
	// maxSignerLength has room for a domain, a namespace and a name.
	maxSignerLength = 2*validation.DNS1123SubdomainMaxLength + validation.DNS1123LabelMaxLength + 2
)

var usages = sets.List(sets.New(
	certificatesv1.UsageSigning, certificatesv1.UsageDigitalSignature, certificatesv1.UsageContentCommitment,
	certificatesv1.UsageKeyEncipherment, certificatesv1.UsageKeyAgreement, certificatesv1.UsageDataEncipherment,
	certificatesv1.UsageCertSign, certificatesv1.UsageCRLSign, certificatesv1.UsageEncipherOnly, certificatesv1.UsageDecipherOnly,
	certificatesv1.UsageAny, certificatesv1.UsageServerAuth, certificatesv1.UsageClientAuth, certificatesv1.UsageCodeSigning,
	certificatesv1.UsageEmailProtection, certificatesv1.UsageSMIME, certificatesv1.UsageIPsecEndSystem, certificatesv1.UsageIPsecTunnel,
	certificatesv1.UsageIPsecUser, certificatesv1.UsageTimestamping, certificatesv1.UsageOCSPSigning,
	certificatesv1.UsageMicrosoftSGC, certificatesv1.UsageNetscapeSGC,
))

var (
	conditionsPath  = field.NewPath("status", "conditions")
	certificatePath = field.NewPath("status", "certificate")
)

func validate(_ context.Context, next, old *signingRequest) field.ErrorList {
	errs := builtin.ValidateMeta(next, false, builtin.AnyName)
	if old != nil {
		return errs
	}
	spec, path := &next.Spec, field.NewPath("spec")
	parsed, err := parseRequest(spec.Request)
	if err == nil {
		err = parsed.CheckSignature()
	}
	if err != nil {
		errs = append(errs, field.Invalid(path.Child("request"), spec.Request, err.Error()))
	}
	if len(spec.Usages) == 0 {
		errs = append(errs, field.Required(path.Child("usages"), ""))
	}
	seen := sets.New[certificatesv1.KeyUsage]()
	for i, usage := range spec.Usages {
		if !slices.Contains(usages, usage) {
			errs = append(errs, field.NotSupported(path.Child("usages").Index(i), usage, usages))
		}
		if seen.Has(usage) {
			errs = append(errs, field.Duplicate(path.Child("usages").Index(i), usage))
		}
		seen.Insert(usage)
	}
	errs = append(errs, validateSigner(spec.SignerName, path.Child("signerName"))...)
	if seconds := spec.ExpirationSeconds; seconds != nil && *seconds < minLifetimeSeconds {
		errs = append(errs, field.Invalid(path.Child("expirationSeconds"), *seconds,
			"may not specify a duration less than 600 seconds (10 minutes)"))
	}
	return errs
}

func parseRequest(encoded []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(encoded)
	if block == nil || block.Type != cert.CertificateRequestBlockType {
		return nil, errors.New("PEM block type must be CERTIFICATE REQUEST")
	}
	return x509.ParseCertificateRequest(block.Bytes)
}

func validateSigner(signer string, path *field.Path) (errs field.ErrorList) {
	domain, name, _ := strings.Cut(signer, "/")
	switch {
	case signer == "":
		return field.ErrorList{field.Required(path, "")}
	case signer == legacySigner:
		return field.ErrorList{field.Invalid(path, signer, "the legacy signerName is not allowed via this API version")}
	case strings.Count(signer, "/") != 1:
		return field.ErrorList{
			field.Invalid(path, signer, "must be a fully qualified domain and path of the form 'example.com/signer-name'"),
		}
	}
	firstBadLabel := func(part string, check func(string) []string) {
		for label := range strings.SplitSeq(part, ".") {
			problems := check(label)
			for _, problem := range problems {
				errs = append(errs, field.Invalid(path, part, fmt.Sprintf("validating label %q: %s", label, problem)))
			}
			if len(problems) > 0 {
				return
			}
		}
	}
	if len(domain) > validation.DNS1123SubdomainMaxLength {
		errs = append(errs, field.TooLong(path, "", validation.DNS1123SubdomainMaxLength))
	}
	firstBadLabel(domain, validation.IsDNS1123Label)
	if !strings.Contains(domain, ".") {
		errs = append(errs, field.Invalid(path, domain, "should be a domain with at least two segments separated by dots"))
	}
	firstBadLabel(name, validation.IsDNS1123Subdomain)
	if len(signer) > maxSignerLength {
		errs = append(errs, field.TooLong(path, "", maxSignerLength))
	}
	return errs
}

// validateConditions holds for both subresources. A decision or a failure is final.
func validateConditions(_ context.Context, next, old *signingRequest) (errs field.ErrorList) {
	final := []conditionType{approved, denied, failed}
	seen := sets.New[conditionType]()
	for i, c := range next.Status.Conditions {
		path := conditionsPath.Index(i)
		if c.Type == "" {
			errs = append(errs, field.Required(path.Child("type"), ""))
		}
		allowed := []corev1.ConditionStatus{corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown}
		if slices.Contains(final, c.Type) {
			allowed = []corev1.ConditionStatus{corev1.ConditionTrue}
		}
		if c.Status == "" {
			errs = append(errs, field.Required(path.Child("status"), ""))
		} else if !slices.Contains(allowed, c.Status) {
			errs = append(errs, field.NotSupported(path.Child("status"), c.Status, allowed))
		}
		if (c.Type == approved && seen.Has(denied)) || (c.Type == denied && seen.Has(approved)) {
			errs = append(errs, field.Invalid(conditionsPath, c.Type, "Approved and Denied conditions are mutually exclusive"))
		}
		if seen.Has(c.Type) {
			errs = append(errs, field.Duplicate(path.Child("type"), c.Type))
		}
		seen.Insert(c.Type)
	}
	for _, kind := range final {
		if find(old, kind) != nil && !seen.Has(kind) {
			errs = append(errs, field.Forbidden(conditionsPath, fmt.Sprintf("updates may not remove a condition of type %q", kind)))
		}
	}
	return errs
}

func validateStatus(ctx context.Context, next, old *signingRequest) field.ErrorList {
	errs := validateConditions(ctx, next, old)
	for _, decision := range []conditionType{approved, denied} {
		if find(old, decision) == nil && find(next, decision) != nil {
			errs = append(errs, field.Forbidden(conditionsPath, fmt.Sprintf("updates may not add a condition of type %q", decision)))
		}
	}
	if bytes.Equal(next.Status.Certificate, old.Status.Certificate) {
		return errs
	}
	if err := checkCertificates(next.Status.Certificate); err != nil {
		errs = append(errs, field.Invalid(certificatePath, "<certificate data>", err.Error()))
	}
	if len(old.Status.Certificate) > 0 {
		errs = append(errs, field.Forbidden(certificatePath, "updates may not modify existing certificate content"))
	}
	return errs
}

// checkCertificates accepts nothing at all, or certificates in PEM with any text around them.
func checkCertificates(encoded []byte) error {
	block, rest := pem.Decode(encoded)
	if block == nil && len(encoded) > 0 {
		return errors.New("must contain at least one CERTIFICATE PEM block")
	}
	for ; block != nil; block, rest = pem.Decode(rest) {
		if block.Type != cert.CertificateBlockType {
			return fmt.Errorf("only CERTIFICATE PEM blocks are allowed, found %q", block.Type)
		}
		if len(block.Headers) > 0 {
			return errors.New("no PEM block headers are permitted")
		}
		parsed, err := x509.ParseCertificates(block.Bytes)
		if err != nil {
			return err
		}
		if len(parsed) == 0 {
			return errors.New("found CERTIFICATE PEM block containing 0 certificates")
		}
	}
	return nil
}
