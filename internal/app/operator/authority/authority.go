// Package authority keeps an installation's certificate authorities, and what
// they issue, in Secrets. No pod mounts the key of an authority.
//
// Start with Set in authority.go.
package authority

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// RootShardLabel names the installation to which a Secret belongs.
const RootShardLabel = "operator.kcp.io/rootshard"

// Set is the authorities of one installation. Only that of the serving
// certificates can be the user's, so that nobody else's CA can make an admin or a member.
type Set struct {
	joinfile.Authorities
	Clients pki.Pair
}

func servingName(root *v1alpha1.RootShard) string {
	if given := root.Spec.Certificates; given != nil && given.CASecretRef != nil {
		return given.CASecretRef.Name
	}
	return root.Name + v1alpha1.ServingCASuffix
}

// Load reads the authorities. One that is missing or unusable is a Problem.
func Load(ctx context.Context, c client.Client, root *v1alpha1.RootShard) (Set, error) {
	serving, errServing := load(ctx, c, root.Namespace, servingName(root))
	members, errMembers := load(ctx, c, root.Namespace, root.Name+v1alpha1.MemberCASuffix)
	clients, errClients := load(ctx, c, root.Namespace, root.Name+v1alpha1.ClientCASuffix)
	return Set{joinfile.Authorities{Members: members, Serving: serving}, clients}, cmp.Or(errServing, errMembers, errClients)
}

func load(ctx context.Context, c client.Client, namespace, name string) (pki.Pair, error) {
	values, err := host.SecretValues(ctx, c, namespace, name, corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	if err != nil {
		return pki.Pair{}, err
	}
	pair := pki.Pair{Cert: withoutMark(values[0]), Key: withoutMark(values[1])}
	parsed, err := parse(name, pair)
	if err == nil && time.Now().After(parsed.Leaf.NotAfter) {
		err = fault.Problemf(host.InvalidReference, "the authority in the Secret %s expired at %s",
			name, parsed.Leaf.NotAfter.Format(time.RFC3339))
	}
	if err != nil {
		return pki.Pair{}, err
	}
	pair.Cert, err = certificatesOnly(pair.Cert)
	return pair, err
}

func parse(name string, pair pki.Pair) (tls.Certificate, error) {
	parsed, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil || !parsed.Leaf.IsCA {
		return parsed, fault.Problemf(host.InvalidReference,
			"the Secret %s must hold the certificate of an authority in tls.crt, and its key in tls.key", name)
	}
	return parsed, nil
}

func withoutMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// certificatesOnly drops whatever else a user's file holds, such as a key, since the result is handed out.
func certificatesOnly(text []byte) ([]byte, error) {
	certificates, err := cert.ParseCertsPEM(withoutMark(text))
	if err != nil {
		return nil, err
	}
	return cert.EncodeCertificates(certificates...)
}

// Bundle returns an authority's certificate, and those in tls.crt of the Secret, if one is named.
func Bundle(ctx context.Context, c client.Client, namespace string, authority pki.Pair, further *v1alpha1.Reference) ([]byte, error) {
	if further == nil {
		return authority.Cert, nil
	}
	values, err := host.SecretValues(ctx, c, namespace, further.Name, corev1.TLSCertKey)
	if err != nil {
		return nil, err
	}
	certificates, err := certificatesOnly(values[0])
	if err != nil {
		return nil, fault.Problemf(host.InvalidReference, "tls.crt of the Secret %s must hold PEM certificates", further.Name)
	}
	return append(bytes.Clone(authority.Cert), certificates...), nil
}

// Ensure makes the authorities that are missing, unless mayMake refuses, and prolongs those that it
// has made. They have no owner, so they outlast the RootShard as its volume does.
func Ensure(ctx context.Context, c client.Client, root *v1alpha1.RootShard, servingIsGiven bool, mayMake func(name string) error) error {
	suffixes := []string{v1alpha1.MemberCASuffix, v1alpha1.ClientCASuffix}
	if !servingIsGiven {
		suffixes = append(suffixes, v1alpha1.ServingCASuffix)
	}
	for _, suffix := range suffixes {
		if err := ensure(ctx, c, root, root.Name+suffix, mayMake); err != nil {
			return err
		}
	}
	return nil
}

func ensure(ctx context.Context, c client.Client, root *v1alpha1.RootShard, name string, mayMake func(string) error) error {
	secret := &corev1.Secret{}
	found, err := host.ReadOwned(ctx, c, root, name, secret)
	if err != nil {
		return err
	}
	if found {
		prolonged, err := prolong(name, pki.Pair{
			Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey],
		}, time.Now())
		if prolonged == nil {
			return err
		}
		secret.Data[corev1.TLSCertKey] = prolonged
		return c.Update(ctx, secret)
	}
	if err := mayMake(name); err != nil {
		return err
	}
	pair, err := pki.NewAuthority(name)
	if err != nil {
		return err
	}
	secret = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{RootShardLabel: root.Name}},
		Type:       corev1.SecretTypeTLS, Data: TLSData(pair),
	}
	if err := host.SetOwnerAnnotation(c, root, secret); err != nil {
		return err
	}
	return c.Create(ctx, secret, client.FieldOwner(host.FieldManager)) // unlike an apply, this can never replace an authority
}

// prolong returns a new certificate for an authority in the last third of its life, and otherwise nil.
// Name and key stay, so the old certificate and the new one both vouch for all that either has signed.
func prolong(name string, pair pki.Pair, now time.Time) ([]byte, error) {
	parsed, err := parse(name, pair)
	if err != nil {
		return nil, err
	}
	next := *parsed.Leaf
	if now.Before(next.NotAfter.Add(-next.NotAfter.Sub(next.NotBefore) / 3)) {
		return nil, nil
	}
	next.SerialNumber, next.NotBefore, next.NotAfter = nil, now.Add(-time.Hour), now.AddDate(10, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, &next, &next, next.PublicKey, parsed.PrivateKey)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), nil
}

// TLSData is the content of a Secret for the pair.
func TLSData(pair pki.Pair) map[string][]byte {
	return map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key}
}
