package members

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// The keys of a member's Secret.
const (
	joinKey     = "join.yaml"
	clientCAKey = "client-ca.crt"
)

var certificates = schema.GroupVersionKind{Group: "cert-manager.io", Version: "v1", Kind: "Certificate"}

// shardsOf returns them by name.
func shardsOf(ctx context.Context, c client.Client, root *v1alpha1.RootShard) ([]v1alpha1.Shard, error) {
	var list v1alpha1.ShardList
	err := c.List(ctx, &list, client.InNamespace(root.Namespace))
	slices.SortFunc(list.Items, func(a, b v1alpha1.Shard) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(list.Items, func(shard v1alpha1.Shard) bool { return shard.Spec.RootShard.Ref.Name != root.Name }), err
}

func listShards(ctx context.Context, c client.Client, root *v1alpha1.RootShard) error {
	shards, err := shardsOf(ctx, c, root)
	if err != nil {
		return err
	}
	root.Status.Shards = nil
	for _, shard := range shards {
		root.Status.Shards = append(root.Status.Shards, v1alpha1.Reference{Name: shard.Name})
	}
	return nil
}

func ensureAuthorities(ctx context.Context, c client.Client, root *v1alpha1.RootShard, ignored *host.Fields) error {
	given := cmp.Or(root.Spec.Certificates, &v1alpha1.Certificates{})
	servingIsGiven := given.CASecretRef != nil
	if given.IssuerRef != nil {
		err := requestAuthority(ctx, c, root, *given.IssuerRef)
		if err != nil && !meta.IsNoMatchError(err) {
			return err
		}
		servingIsGiven = err == nil
		ignored.Add("spec.certificates.issuerRef (cert-manager is not installed)", !servingIsGiven)
	}
	return authority.Ensure(ctx, c, root, servingIsGiven, func(name string) error { return refuseLost(ctx, c, root, name) })
}

// requestAuthority has cert-manager write the authority of the serving certificates.
func requestAuthority(ctx context.Context, c client.Client, root *v1alpha1.RootShard, issuer v1alpha1.IssuerReference) error {
	name := root.Name + v1alpha1.ServingCASuffix
	existing := &unstructured.Unstructured{}
	existing.SetGroupVersionKind(certificates)
	if _, err := host.ReadOwned(ctx, c, root, name, existing); err != nil {
		return err
	}
	certificate := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{
		"isCA": true, "commonName": name, "secretName": name, "duration": "87600h",
		// A key that stays keeps issued kubeconfigs working through a renewal.
		"privateKey": map[string]any{"algorithm": "ECDSA", "size": int64(256), "rotationPolicy": "Never"},
		"issuerRef": map[string]any{
			"name": issuer.Name, "kind": cmp.Or(issuer.Kind, "Issuer"), "group": cmp.Or(issuer.Group, certificates.Group),
		},
	}}}
	certificate.SetGroupVersionKind(certificates)
	certificate.SetName(name)
	return host.Apply(ctx, c, root, certificate)
}

// writeOperatorSecrets writes what the operator itself needs to enter the installation.
func writeOperatorSecrets(
	ctx context.Context, c client.Client, root *v1alpha1.RootShard, authorities authority.Set,
) (due time.Time, err error) {
	labels := map[string]string{authority.RootShardLabel: root.Name}
	trusted := &corev1.Secret{
		ObjectMeta: host.Meta(root.Name+v1alpha1.ServerCASuffix, v1alpha1.Metadata{}, labels),
		Data: map[string][]byte{
			corev1.TLSCertKey: authorities.Serving.Cert, corev1.ServiceAccountRootCAKey: authorities.Serving.Cert,
		},
	}
	if _, err := host.ReadOwned(ctx, c, root, trusted.Name, &corev1.Secret{}); err != nil {
		return due, err
	}
	if err := host.Apply(ctx, c, root, trusted); err != nil {
		return due, err
	}
	return authority.Issued{
		Name: root.Name + v1alpha1.OperatorSuffix, Labels: labels, Term: authority.DefaultTerm,
		Keys: []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey}, Inputs: host.Digest(authorities.Clients.Cert),
		Issue: func() (map[string][]byte, error) {
			// Not system:masters, which does not pass from one shard to another.
			pair, err := authorities.Clients.Issue(pki.Request{
				Name: "system:kcp-operator", Groups: []string{"system:kcp:admin"}, Client: true, Lifetime: authority.DefaultTerm.Lifetime,
			})
			return authority.TLSData(pair), err
		},
	}.Ensure(ctx, c, root)
}

func writeJoinSecret(
	ctx context.Context, c client.Client, m *server, root *v1alpha1.RootShard, at address, authorities authority.Set,
) (due time.Time, err error) {
	template := m.CertificateTemplates[servingRole].Spec
	term, err := authority.ParseTerm(template.Duration, template.RenewBefore)
	if err != nil {
		return due, err
	}
	further := m.ClientCABundleRef
	if m.shard != nil {
		further = cmp.Or(further, root.Spec.ClientCABundleRef)
	}
	clientCAs, err := authority.Bundle(ctx, c, root.Namespace, authorities.Clients, further)
	if err != nil {
		return due, err
	}
	invitation := joinfile.Invitation{ID: m.id, URL: at.url, RootURL: root.URL(), Hosts: at.hosts, Lifetime: term.Lifetime}
	return authority.Issued{
		Name: m.joinSecret(), Template: template.SecretTemplate, Term: term,
		Labels: map[string]string{authority.RootShardLabel: root.Name, "operator.kcp.io/" + m.component: m.obj.GetName()},
		Keys:   []string{joinKey, clientCAKey},
		Inputs: host.Digest(invitation, authorities.Members.Cert, authorities.Serving.Cert, clientCAs),
		Issue: func() (map[string][]byte, error) {
			file, err := authorities.Invite(invitation)
			if err != nil {
				return nil, fault.Problemf(authority.InvalidSpec, "cannot make the join file: %v", err)
			}
			// Clients that trust only the issuer of the user's authority need the chain.
			if chain, err := cert.ParseCertsPEM(authorities.Serving.Cert); err == nil &&
				!bytes.Equal(chain[0].RawIssuer, chain[0].RawSubject) {
				file.Serving.Certificate += file.Serving.Authority
			}
			text, err := file.Marshal()
			return map[string][]byte{joinKey: text, clientCAKey: clientCAs}, err
		},
	}.Ensure(ctx, c, m.obj)
}

// mountedDigest stands for the content of all that the pods mount, and so rolls them when that
// changes. It covers the keys of the join file, so nobody can test a guess at a token against it.
func mountedDigest(ctx context.Context, c client.Client, m *server, files []file) (string, error) {
	namespace := m.obj.GetNamespace()
	var contents []any
	for _, f := range files {
		data, err := dataOf(ctx, c, namespace, f.source)
		if err != nil {
			return "", err
		}
		if len(data[f.key]) == 0 {
			return "", fault.Problemf(host.InvalidReference, "the %s %s has no key %s", f.kind.Kind, f.name, f.key)
		}
		contents = append(contents, data[f.key])
	}
	for _, source := range extraSources(m.ExtraVolumes) {
		data, err := dataOf(ctx, c, namespace, source)
		if err != nil && fault.ReasonOf(err, "") != host.InvalidReference { // it may be optional; if not, the pod says so
			return "", err
		}
		contents = append(contents, data)
	}
	return host.Digest(contents...), nil
}

func dataOf(ctx context.Context, c client.Client, namespace string, from source) (map[string][]byte, error) {
	if from.kind == host.Secrets {
		var secret corev1.Secret
		err := host.Get(ctx, c, namespace, from.name, &secret)
		return secret.Data, err
	}
	var configMap corev1.ConfigMap
	err := host.Get(ctx, c, namespace, from.name, &configMap)
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return data, err
}

func extraSources(volumes []corev1.Volume) (sources []source) {
	for _, volume := range volumes {
		switch {
		case volume.Secret != nil:
			sources = append(sources, secret(volume.Secret.SecretName))
		case volume.ConfigMap != nil:
			sources = append(sources, configMap(volume.ConfigMap.Name))
		case volume.Projected != nil:
			for _, part := range volume.Projected.Sources {
				if part.Secret != nil {
					sources = append(sources, secret(part.Secret.Name))
				} else if part.ConfigMap != nil {
					sources = append(sources, configMap(part.ConfigMap.Name))
				}
			}
		}
	}
	return sources
}
