package encryption

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// providers are those of an EncryptionConfiguration. The zero value stands for no file.
type providers struct {
	transformers encryptionconfig.StaticTransformers
	checks       []healthz.HealthChecker
	rules        []rule
}

// rule is one name in a file's resources, which may have wildcards.
type rule struct {
	resource schema.GroupResource
	// keys has the one that encrypts first.
	keys []providerKey
}

// providerKey is empty for the provider identity.
type providerKey struct{ label, secret string }

func (r rule) covers(resource schema.GroupResource) bool {
	return r.resource.Group == "*" || r.resource.Group == resource.Group &&
		(r.resource.Resource == "*" || r.resource.Resource == resource.Resource)
}

func (r rule) encrypts() bool { return r.keys[0].label != "" }

// loadProviders connects to the KMS plugins, for as long as ctx lasts.
func loadProviders(ctx context.Context, path string) (providers, error) {
	loaded, err := encryptionconfig.LoadEncryptionConfig(ctx, path, false, "coppice")
	if err != nil {
		return providers{}, err
	}
	// The library has checked the file, but does not tell which keys it has.
	text, err := fileutil.ReadText(path)
	var config apiserverv1.EncryptionConfiguration
	if err == nil {
		err = yaml.Unmarshal(text, &config)
	}
	p := providers{transformers: loaded.Transformers, checks: loaded.HealthChecks}
	for _, entry := range config.Resources {
		var keys []providerKey
		for _, provider := range entry.Providers {
			keys = append(keys, keysOf(provider)...)
		}
		if len(keys) == 0 {
			return providers{}, errors.New("the file has changed while it was read")
		}
		for _, name := range entry.Resources {
			p.rules = append(p.rules, rule{schema.ParseGroupResource(name), keys})
		}
	}
	return p, err
}

func keysOf(provider apiserverv1.ProviderConfiguration) (keys []providerKey) {
	var name string
	var listed []apiserverv1.Key
	switch {
	case provider.AESGCM != nil:
		name, listed = "aesgcm:v1", provider.AESGCM.Keys
	case provider.AESCBC != nil:
		name, listed = "aescbc:v1", provider.AESCBC.Keys
	case provider.Secretbox != nil:
		name, listed = "secretbox:v1", provider.Secretbox.Keys
	case provider.KMS != nil:
		name, listed = "kms:"+cmp.Or(provider.KMS.APIVersion, "v1"), []apiserverv1.Key{{Name: provider.KMS.Name}}
	default:
		return []providerKey{{}}
	}
	for _, k := range listed {
		keys = append(keys, providerKey{sealedPrefix + name + ":" + k.Name + ":", k.Secret})
	}
	return keys
}

// encrypts reports whether a provider encrypts what is written of a resource.
func (p providers) encrypts(resource schema.GroupResource) bool {
	i := slices.IndexFunc(p.rules, func(r rule) bool { return r.covers(resource) })
	return i >= 0 && p.rules[i].encrypts()
}

// Healthy returns an error while a KMS plugin does not work.
func (k *Keys) Healthy(req *http.Request) error {
	for _, check := range k.providers.checks {
		if err := check.Check(req); err != nil {
			return fmt.Errorf("%s: %w", check.Name(), err)
		}
	}
	return nil
}
