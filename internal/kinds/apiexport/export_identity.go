package apiexport

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// IdentityNamespace holds the Secrets that the server makes for exports.
const IdentityNamespace = "kcp-system"

const (
	identityEntry = "key"
	identityValid = "IdentityValid"
)

// Identified are the fields of an export, or of another object that has an identity in the same way.
type Identified struct {
	Name       string
	Identity   **apis.Identity
	Hash       *string
	Conditions *conditions.Conditions
}

func identifiedBy(export *apis.APIExport) Identified {
	return Identified{export.Name, &export.Spec.Identity, &export.Status.IdentityHash, &export.Status.Conditions}
}

func (i Identified) secretRef() *corev1.SecretReference {
	if *i.Identity == nil {
		return nil
	}
	return (*i.Identity).SecretRef
}

// secretOf names the Secret that holds, or will hold, an export's identity.
func (s *Kinds) secretOf(id logicalcluster.ID, export *apis.APIExport) object.Ref {
	return s.secretFor(id, identifiedBy(export))
}

func (s *Kinds) secretFor(id logicalcluster.ID, holder Identified) object.Ref {
	named := cmp.Or(holder.secretRef(), &corev1.SecretReference{Namespace: IdentityNamespace, Name: holder.Name})
	return s.core.Secrets.Resource.Ref(id, named.Namespace, named.Name)
}

// SettleIdentity makes the holder's Secret if it names none, sets its hash once, and says whether the two agree.
func (s *Kinds) SettleIdentity(tx *kv.Tx, id logicalcluster.ID, holder Identified) error {
	ref := s.secretFor(id, holder)
	fail := func(reason, format string, args ...any) error {
		holder.Conditions.MarkFalse(identityValid, reason, conditions.SeverityError, fmt.Sprintf(format, args...))
		return nil
	}
	if holder.secretRef() == nil {
		if err := s.ensureSecret(tx, ref); apierrors.IsForbidden(err) {
			return fail("IdentityGenerationFailed", "cannot create the identity Secret: %v", err)
		} else if err != nil {
			return err
		}
		*holder.Identity = &apis.Identity{SecretRef: &corev1.SecretReference{Namespace: ref.Namespace, Name: ref.Name}}
	}

	const unverified = "IdentityVerificationFailed"
	secret, err := s.core.Secrets.Get(&tx.Reader, id, ref.Namespace, ref.Name)
	switch {
	case err != nil:
		return err
	case secret == nil:
		return fail(unverified, "the Secret %s/%s does not exist", ref.Namespace, ref.Name)
	case len(secret.Data[identityEntry]) == 0:
		return fail(unverified, "the Secret %s/%s has no entry %q", ref.Namespace, ref.Name, identityEntry)
	}
	if hash := identityOf(secret); *holder.Hash == "" {
		*holder.Hash = hash
	} else if *holder.Hash != hash {
		return fail(unverified, "the key in the Secret %s/%s does not have the identity hash in the status", ref.Namespace, ref.Name)
	}
	holder.Conditions.MarkTrue(identityValid)
	return nil
}

func identityOf(secret *corev1.Secret) string {
	sum := sha256.Sum256(secret.Data[identityEntry])
	return hex.EncodeToString(sum[:])
}

// ensureSecret reuses an existing Secret, which has no owner so that a re-created export keeps its identity.
func (s *Kinds) ensureSecret(tx *kv.Tx, ref object.Ref) error {
	if err := s.core.Namespaces.Ensure(tx, ref.Cluster, core.NewNamespace(ref.Namespace)); err != nil {
		return err
	}
	return s.core.Secrets.Ensure(tx, ref.Cluster, newIdentitySecret(ref.Name))
}

func newIdentitySecret(export string) *corev1.Secret {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // never fails
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: IdentityNamespace, Name: export}, Type: corev1.SecretTypeOpaque,
		Data: map[string][]byte{identityEntry: base64.RawURLEncoding.AppendEncode(nil, key)},
	}
}

// RootIdentities returns the identity hashes of the root's exports, by name, and in a new store first makes their Secrets.
// The write pipeline names resources by these hashes, so the Secrets are written before it exists, and run no hooks.
func (s *Source) RootIdentities(ctx context.Context, coreKinds *core.Kinds) (map[string]string, error) {
	objects := s.Exports.Objects()
	bare := &object.Store{DB: objects.DB, Transformer: objects.Transformer}
	if err := bare.Freeze(object.Pipeline{}); err != nil {
		return nil, err
	}
	secrets := object.NewTypedStore[corev1.Secret](bare, coreKinds.Secrets.Resource, object.ProtobufCodec{Version: "v1"})
	identities := map[string]string{}
	for _, name := range []string{TenancyExport, TopologyExport, ShardsExport} {
		_, err := bare.DB.Update(ctx, func(tx *kv.Tx) error {
			export, err := s.Exports.Get(&tx.Reader, logicalcluster.Root, "", name)
			if err != nil {
				return err
			}
			if export != nil {
				identities[name] = export.Status.IdentityHash
				return nil
			}
			secret, err := secrets.Get(&tx.Reader, logicalcluster.Root, IdentityNamespace, name)
			if err == nil && secret == nil {
				secret = newIdentitySecret(name)
				err = secrets.Put(tx, logicalcluster.Root, secret)
			}
			if err == nil {
				identities[name] = identityOf(secret)
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("the identity of the export %s: %w", name, err)
		}
	}
	return identities, nil
}
