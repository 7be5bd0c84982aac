package authority

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

const (
	renewalAnnotation = "operator.kcp.io/renew-at"
	// digestAnnotation stands for a Secret's inputs and its content, so that a change of either is noticed.
	digestAnnotation = "operator.kcp.io/digest"
	shortestLifetime = 10 * time.Second
	// InvalidSpec is the reason for a value that the schema cannot check.
	InvalidSpec = "InvalidSpec"
)

// Term says how long a certificate lasts, and how long before its end it is renewed.
type Term struct{ Lifetime, RenewBefore time.Duration }

// DefaultTerm is that of the operator's own certificate, and of members'.
var DefaultTerm = Term{365 * 24 * time.Hour, 365 * 8 * time.Hour}

// ParseTerm takes defaults for what is empty: a year, and a third of the lifetime.
func ParseTerm(lifetime, renewBefore v1alpha1.Duration) (term Term, err error) {
	term = DefaultTerm
	if lifetime != "" {
		if term.Lifetime, err = time.ParseDuration(string(lifetime)); err != nil || term.Lifetime < shortestLifetime {
			return term, fault.Problemf(InvalidSpec, "a certificate cannot last %s: give from %s to 2500000h", lifetime, shortestLifetime)
		}
	}
	term.RenewBefore = term.Lifetime / 3
	if renewBefore != "" {
		if term.RenewBefore, err = time.ParseDuration(string(renewBefore)); err != nil ||
			term.RenewBefore <= 0 || term.RenewBefore > term.Lifetime-shortestLifetime/2 {
			return term, fault.Problemf(InvalidSpec, "renewBefore is %s, but must be positive and clearly less than the lifetime of %s",
				renewBefore, term.Lifetime)
		}
	}
	return term, nil
}

// Issued is a Secret whose content expires.
type Issued struct {
	Name     string
	Template *v1alpha1.Metadata
	Labels   map[string]string
	Term     Term
	// Keys are those that Issue fills.
	Keys []string
	// Inputs is a host.Digest of all that Issue depends on.
	Inputs string
	Issue  func() (map[string][]byte, error)
}

// Ensure issues the content anew if it is due, was made from other inputs, or has been changed. It returns when it is due next.
func (i Issued) Ensure(ctx context.Context, c client.Client, owner client.Object) (due time.Time, err error) {
	existing := &corev1.Secret{}
	if _, err := host.ReadOwned(ctx, c, owner, i.Name, existing); err != nil {
		return due, err
	}
	digest := func(data map[string][]byte) string { return host.Digest(owner.GetUID(), i.Inputs, i.Term, data) }
	// Keys that others have added are neither ours nor a change.
	data := map[string][]byte{}
	for _, key := range i.Keys {
		data[key] = existing.Data[key]
	}
	due, err = time.Parse(time.RFC3339, existing.Annotations[renewalAnnotation])
	if err != nil || !time.Now().Before(due) || existing.Annotations[digestAnnotation] != digest(data) {
		due = time.Now().Add(i.Term.Lifetime - i.Term.RenewBefore).Truncate(time.Second)
		if data, err = i.Issue(); err != nil {
			return due, err
		}
	}
	var template v1alpha1.Metadata
	if i.Template != nil {
		template = *i.Template
	}
	secret := &corev1.Secret{ObjectMeta: host.Meta(i.Name, template, i.Labels), Data: data}
	secret.Annotations = host.Merge(secret.Annotations, map[string]string{
		renewalAnnotation: due.UTC().Format(time.RFC3339), digestAnnotation: digest(data),
	})
	return due, host.Apply(ctx, c, owner, secret)
}

// IgnoredFields names the parts of a template that have no effect on any certificate.
func IgnoredFields(path string, template v1alpha1.CertificateTemplate) host.Fields {
	var ignored host.Fields
	ignored.Add(path+".metadata", template.Metadata != nil)
	ignored.Add(path+".spec.issuerRef", template.Spec.IssuerRef != nil)
	ignored.Add(path+".spec.subject", template.Spec.Subject != nil)
	ignored.Add(path+".spec.privateKey", template.Spec.PrivateKey != nil)
	return ignored
}

// Recheck returns how long to wait for a renewal that is due at a time. Timers do not count while a machine sleeps, hence the bound.
func Recheck(due time.Time) time.Duration {
	return min(max(time.Until(due), time.Millisecond), time.Hour)
}
