package encryption

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

// FileName is that of the key file in a root directory.
const FileName = "encryption.key"

const keyFlag, providersFlag = "--encryption-key-file", "--encryption-provider-config"

var secrets = object.BuiltIn("", "secrets")

// Files name where the keys are. Each may be empty.
type Files struct {
	// Key must exist. Without it DefaultKey counts, which a server makes when it first needs it.
	Key, DefaultKey string
	// Providers holds an EncryptionConfiguration.
	Providers string
}

// Keys encrypt Secrets with the keyring unless a provider does so, and other resources as the providers say.
type Keys struct {
	// Ring may be changed only before the first use.
	Ring Keyring

	files     Files
	providers providers
	// ringWrites is false if a provider encrypts Secrets.
	ringWrites bool
}

// Load reads the files and writes nothing. The connections to KMS plugins last as long as ctx.
func Load(ctx context.Context, from Files) (k *Keys, err error) {
	k = &Keys{files: from}
	if path := k.path(); path != "" {
		if k.Ring, err = ReadKeyring(path); err != nil && (from.Key != "" || !errors.Is(err, fs.ErrNotExist)) {
			return nil, fmt.Errorf("%s: %w", keyFlag, err)
		}
	}
	if from.Providers != "" {
		if k.providers, err = loadProviders(ctx, from.Providers); err != nil {
			return nil, fmt.Errorf("%s: %w", providersFlag, err)
		}
	}
	k.ringWrites = !k.providers.encrypts(secrets.GroupResource())
	return k, nil
}

func (k *Keys) path() string {
	if k.files.Key != "" {
		return k.files.Key
	}
	return k.files.DefaultKey
}

// Transformer is that of an object.Store.
func (k *Keys) Transformer(resource object.Resource) value.Transformer {
	switch {
	case resource == secrets:
		return secretsTransformer{k}
	case k.providers.transformers == nil:
		return nil
	}
	return k.providers.transformers.TransformerForResource(resource.GroupResource())
}

// Withheld reports whether an object's data is encrypted with a key from a file that has not been given. Nil stands for no file.
func (k *Keys) Withheld(data []byte) bool {
	switch label := labelOf(data); {
	case label == "":
		return false
	case k == nil:
		return true
	case strings.HasPrefix(label, ownPrefix):
		return len(k.Ring) == 0
	}
	return k.providers.transformers == nil
}

// secretsTransformer reads whatever a key is at hand for, and plain values too.
type secretsTransformer struct{ *Keys }

func (t secretsTransformer) provided() value.Transformer {
	return t.providers.transformers.TransformerForResource(secrets.GroupResource())
}

func (t secretsTransformer) TransformToStorage(ctx context.Context, data []byte, boundTo value.Context) ([]byte, error) {
	if !t.ringWrites {
		return t.provided().TransformToStorage(ctx, data, boundTo)
	}
	return t.Ring[0].seal(data, boundTo.AuthenticatedData())
}

func (t secretsTransformer) TransformFromStorage(
	ctx context.Context, data []byte, boundTo value.Context,
) (plain []byte, stale bool, err error) {
	label := labelOf(data)
	if label == "" {
		return data, true, nil
	}
	if !strings.HasPrefix(label, ownPrefix) {
		plain, stale, err = t.provided().TransformFromStorage(ctx, data, boundTo)
		return plain, stale || t.ringWrites, err
	}
	i := t.Ring.index(label)
	if i < 0 {
		return nil, false, fmt.Errorf("the key file lacks the key %.40q", nameOf(label))
	}
	plain, err = t.Ring[i].open(data, boundTo.AuthenticatedData())
	return plain, i > 0 || !t.ringWrites, err
}
