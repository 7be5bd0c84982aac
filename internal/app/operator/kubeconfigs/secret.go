package kubeconfigs

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/authority"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/pki"
)

const (
	referenceNotFound = "ReferenceNotFound"
	dataKey           = "kubeconfig"
)

// target is the server that a kubeconfig leads to.
type target struct {
	root     *v1alpha1.RootShard
	url      string
	isShard  bool
	caBundle *v1alpha1.Reference
}

func (p *pass) resolve(ctx context.Context) (to target, err error) {
	get := func(kind, name string, into client.Object) error {
		p.obj.Status.TargetName = kind + "/" + name
		return host.Get(ctx, p.reader, p.obj.Namespace, name, into)
	}
	root := &v1alpha1.RootShard{}
	getRoot := func(ref v1alpha1.RootShardReference) error {
		return host.Get(ctx, p.reader, p.obj.Namespace, ref.Ref.Name, root)
	}
	switch refs := p.obj.Spec.Target; {
	case refs.RootShardRef != nil:
		err = get("RootShard", refs.RootShardRef.Name, root)
		return target{root, root.URL(), true, root.Spec.CABundleSecretRef}, err
	case refs.ShardRef != nil:
		var shard v1alpha1.Shard
		if err = get("Shard", refs.ShardRef.Name, &shard); err == nil {
			err = getRoot(shard.Spec.RootShard)
		}
		return target{root, shard.URL(), true, shard.Spec.CABundleSecretRef}, err
	case refs.FrontProxyRef != nil:
		var proxy v1alpha1.FrontProxy
		if err = get("FrontProxy", refs.FrontProxyRef.Name, &proxy); err == nil {
			err = getRoot(proxy.Spec.RootShard)
		}
		return target{root, proxy.Address(root).URL(), false, proxy.Spec.CABundleSecretRef}, err
	}
	return to, fault.Problemf(authority.InvalidSpec, "the target names no server")
}

func ignoredFields(obj *v1alpha1.Kubeconfig) host.Fields {
	const path = "spec.certificateTemplate"
	template := ptr.Deref(obj.Spec.CertificateTemplate, v1alpha1.CertificateTemplate{})
	ignored := authority.IgnoredFields(path, template)
	ignored.Add(path+".spec.dnsNames", len(template.Spec.DNSNames) > 0)
	ignored.Add(path+".spec.ipAddresses", len(template.Spec.IPAddresses) > 0)
	ignored.Add(path+".spec.duration (validity counts)", template.Spec.Duration != "")
	return ignored
}

// group is what the roles are bound to.
func group(obj *v1alpha1.Kubeconfig) string { return "kubeconfig:" + obj.Name }

func targetWorkspace(obj *v1alpha1.Kubeconfig) v1alpha1.Path {
	return cmp.Or(obj.Spec.TargetWorkspace, v1alpha1.Path(logicalcluster.Root))
}

func (p *pass) writeSecret(ctx context.Context, to target) (due time.Time, err error) {
	spec := p.obj.Spec
	template := ptr.Deref(spec.CertificateTemplate, v1alpha1.CertificateTemplate{}).Spec
	term, err := authority.ParseTerm(spec.Validity, template.RenewBefore)
	if err != nil {
		return due, err
	}
	authorities, err := authority.Load(ctx, p.reader, to.root)
	if err != nil {
		return due, fault.Problemf("ServerCASecretNotReady", "%v", err)
	}
	trusted, err := authority.Bundle(ctx, p.reader, p.obj.Namespace, authorities.Serving, to.caBundle)
	if err != nil {
		return due, fault.Problemf("ServerCASecretError", "%v", err)
	}
	if err := p.dropFormerSecret(ctx); err != nil {
		return due, err
	}
	labels := map[string]string{}
	if len(validation.IsValidLabelValue(p.obj.Name)) == 0 {
		labels[ownerLabel] = p.obj.Name
	}
	request := pki.Request{
		Name: spec.Username, Groups: append(slices.Clone(spec.Groups), group(p.obj)), Client: true, Lifetime: term.Lifetime,
	}
	workspaceURL := to.url + "/clusters/" + string(targetWorkspace(p.obj))
	return authority.Issued{
		Name: spec.SecretRef.Name, Template: template.SecretTemplate, Labels: labels, Term: term,
		Keys: []string{dataKey}, Inputs: host.Digest(request, workspaceURL, to.isShard, trusted, authorities.Clients.Cert),
		Issue: func() (map[string][]byte, error) {
			pair, err := authorities.Clients.Issue(request)
			if err != nil {
				return nil, err
			}
			config := clientcmdapi.Config{
				Clusters: map[string]*clientcmdapi.Cluster{
					"default": {Server: workspaceURL, CertificateAuthorityData: trusted},
					"base":    {Server: to.url, CertificateAuthorityData: trusted},
				},
				AuthInfos: map[string]*clientcmdapi.AuthInfo{spec.Username: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
				Contexts: map[string]*clientcmdapi.Context{
					"default": {Cluster: "default", AuthInfo: spec.Username},
					"base":    {Cluster: "base", AuthInfo: spec.Username},
				},
				CurrentContext: "default",
			}
			if to.isShard {
				config.Contexts["shard-base"] = config.Contexts["base"]
			}
			text, err := clientcmd.Write(config)
			return map[string][]byte{dataKey: text}, err
		},
	}.Ensure(ctx, p.reader, p.obj)
}

// dropFormerSecret deletes the Secret that secretRef no longer names, which nobody would renew.
func (p *pass) dropFormerSecret(ctx context.Context) error {
	if former := p.obj.Status.SecretName; former != "" && former != p.obj.Spec.SecretRef.Name {
		var secret corev1.Secret
		found, err := host.ReadOwned(ctx, p.Client, p.obj, former, &secret)
		if found && err == nil {
			err = client.IgnoreNotFound(p.Client.Delete(ctx, &secret, client.Preconditions{UID: &secret.UID}))
		}
		if err != nil && fault.ReasonOf(err, "") != host.NameTaken {
			return err
		}
	}
	p.obj.Status.SecretName = p.obj.Spec.SecretRef.Name
	return nil
}
