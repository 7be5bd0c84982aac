package serviceaccount

import (
	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// installTokenSecrets has the server fill the Secrets that ask for a token, and remove them with their account.
func (a *Accounts) installTokenSecrets() {
	a.filling = a.deps.Jobs.Register("token-secret", func(job *jobs.Job) error {
		return a.reconcile(job, logicalcluster.ID(job.Args[0]), job.Args[1], job.Args[2])
	})
	a.revoking = a.deps.Jobs.Register("account-secrets", a.removeSecrets)
	a.deps.Jobs.Register(renewalJob, a.renewTokens)
}

// FillTokenSecret observes Secrets, and has a job put a token in those that ask for one.
func (a *Accounts) FillTokenSecret(tx *kv.Tx, change object.Change) error {
	old, next := change.Old, change.New
	if next == nil {
		return nil
	}
	meta, err := next.Meta()
	if err != nil || meta.Annotations[corev1.ServiceAccountNameKey] == "" || object.Terminating(meta) {
		return err
	}
	secret, err := a.core.Secrets.Open(next)
	if err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
		return err
	}
	before, err := a.core.Secrets.Open(old)
	if err != nil {
		return err
	}
	if before == nil || before.Annotations[corev1.ServiceAccountNameKey] != secret.Annotations[corev1.ServiceAccountNameKey] ||
		!isFilled(secret) {
		a.filling.AddAndRun(tx, string(next.Cluster), next.Namespace, next.Name)
	}
	return nil
}

func isFilled(secret *corev1.Secret) bool {
	return secret.Annotations[corev1.ServiceAccountUIDKey] != "" && len(secret.Data[corev1.ServiceAccountTokenKey]) > 0 &&
		len(secret.Data[corev1.ServiceAccountRootCAKey]) > 0 && len(secret.Data[corev1.ServiceAccountNamespaceKey]) > 0
}

// RemoveTokenSecrets observes ServiceAccounts, and has a job remove the token Secrets of a deleted one.
func (a *Accounts) RemoveTokenSecrets(tx *kv.Tx, account object.Change) error {
	if account.New != nil {
		return nil
	}
	// A namespace that is going loses its Secrets anyway.
	open, err := a.core.Accepts(&tx.Reader, account.Cluster, account.Namespace)
	if open {
		a.revoking.Add(tx, string(account.Cluster), account.Namespace)
	}
	return err
}

// removeSecrets only tidies up: the tokens died with their account.
func (a *Accounts) removeSecrets(job *jobs.Job) error {
	cluster, namespace := logicalcluster.ID(job.Args[0]), job.Args[1]
	return job.Walk(a.core.Secrets.Resource.In(cluster, namespace), func(entry *kv.Entry) error {
		secret, err := a.core.Secrets.Decode(job.Context(), entry)
		if err != nil || secret.Type != corev1.SecretTypeServiceAccountToken {
			return err
		}
		return a.reconcile(job, cluster, namespace, secret.Name)
	})
}

// reconcile fills a token Secret, or deletes it if it has no account.
func (a *Accounts) reconcile(job *jobs.Job, cluster logicalcluster.ID, namespace, name string) error {
	return job.Update(func(tx *kv.Tx) error {
		secret, err := a.core.Secrets.Get(&tx.Reader, cluster, namespace, name)
		if err != nil || secret == nil || secret.Type != corev1.SecretTypeServiceAccountToken {
			return err
		}
		account, err := a.table.Get(&tx.Reader, cluster, namespace, secret.Annotations[corev1.ServiceAccountNameKey])
		if err != nil {
			return err
		}
		if account == nil || !serviceaccount.IsServiceAccountToken(secret, account) {
			return a.core.Secrets.Remove(tx, cluster, namespace, name)
		}
		if err := a.fill(cluster, secret, account); err != nil {
			return err
		}
		return a.core.Secrets.Put(tx, cluster, secret)
	})
}

func (a *Accounts) fill(cluster logicalcluster.ID, secret *corev1.Secret, account *corev1.ServiceAccount) error {
	object.Annotate(secret, corev1.ServiceAccountUIDKey, string(account.UID))
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[corev1.ServiceAccountRootCAKey], secret.Data[corev1.ServiceAccountNamespaceKey] = a.rootCA(), []byte(secret.Namespace)
	if len(secret.Data[corev1.ServiceAccountTokenKey]) > 0 {
		return nil
	}
	token, err := a.keys.legacy.sign(&claims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer: legacyIssuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name),
			// Without it, an RSA key would give a later Secret of this name the token that was revoked.
			ID: string(uuid.NewUUID()),
		},
		LegacyCluster: cluster, LegacyNamespace: account.Namespace, LegacySecret: secret.Name,
		LegacyAccount: account.Name, LegacyAccountUID: account.UID,
	})
	secret.Data[corev1.ServiceAccountTokenKey] = []byte(token)
	return err
}
