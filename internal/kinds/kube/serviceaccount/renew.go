package serviceaccount

import (
	"github.com/golang-jwt/jwt/v5"
	corev1 "k8s.io/api/core/v1"

	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const renewalJob = "renew-tokens"

// RenewalKey is the job that a restore adds when it has left out the signing key.
var RenewalKey = kv.Work.Key(renewalJob, "all")

// renewTokens has each token Secret filled again whose token no key of this server has signed.
func (a *Accounts) renewTokens(job *jobs.Job) error {
	parser := jwt.NewParser(jwt.WithValidMethods(methodNames), jwt.WithoutClaimsValidation())
	return job.Walk(a.core.Secrets.Resource.All(), func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		return job.Update(func(tx *kv.Tx) error {
			secret, err := a.core.Secrets.Get(&tx.Reader, ref.Cluster, ref.Namespace, ref.Name)
			if err != nil || secret == nil || secret.Type != corev1.SecretTypeServiceAccountToken {
				return err
			}
			token := string(secret.Data[corev1.ServiceAccountTokenKey])
			if _, err := parser.Parse(token, func(*jwt.Token) (any, error) { return a.keys.accepted(), nil }); err == nil {
				return nil
			}
			delete(secret.Data, corev1.ServiceAccountTokenKey)
			return a.core.Secrets.Put(tx, ref.Cluster, secret)
		})
	})
}
