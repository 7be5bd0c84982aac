package core

import (
	"context"
	"crypto/tls"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

func (k *Kinds) serveSecrets() error {
	docs := corev1.Secret{}.SwaggerDoc()
	return kinds.Serve(k.deps.Registry, catalog.Support, builtin.Kind[corev1.Secret]{
		GroupVersion: corev1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "secrets", Singular: "secret"},
		Namespaced:   true,
		List:         &corev1.SecretList{},
		Store:        k.Secrets,
		Default:      defaultSecret,
		Behaviour: builtin.Behaviour[corev1.Secret]{
			Prepare:  func(_ context.Context, next, _ *corev1.Secret) { defaultSecret(next) },
			Validate: validateSecret, Warnings: secretWarnings,
		},
		Fields: func(s *corev1.Secret) fields.Set { return fields.Set{"type": string(s.Type)} },
		Columns: []metav1.TableColumnDefinition{
			{
				Name: "Type", Type: "string", Description: docs["type"],
			}, {Name: "Data", Type: "string", Description: docs["data"]}, builtin.AgeColumn,
		},
		Cells: func(s *corev1.Secret) []any { return []any{string(s.Type), int64(len(s.Data)), builtin.Age(s)} },
	})
}

// defaultSecret also folds stringData, which is never stored, into data.
func defaultSecret(s *corev1.Secret) {
	if s.Type == "" {
		s.Type = corev1.SecretTypeOpaque
	}
	for key, value := range s.StringData {
		if s.Data == nil {
			s.Data = map[string][]byte{}
		}
		s.Data[key] = []byte(value)
	}
	s.StringData = nil
}

func validateSecret(_ context.Context, next, old *corev1.Secret) field.ErrorList {
	var errs field.ErrorList
	if old != nil {
		errs = append(apivalidation.ValidateImmutableField(next.Type, old.Type, field.NewPath("type")),
			validateImmutable(next.Immutable, old.Immutable, map[string]bool{"data": !sameBytes(next.Data, old.Data)})...)
	}
	errs = append(errs, builtin.ValidateMeta(next, true, apivalidation.NameIsDNSSubdomain)...)
	size, entryErrs := validateEntries(field.NewPath("data"), next.Data)
	errs = append(errs, entryErrs...)
	if size > corev1.MaxSecretSize {
		errs = append(errs, field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize))
	}
	return append(errs, validateSecretType(next)...)
}

// validateSecretType checks the entries that the well-known types demand.
func validateSecretType(s *corev1.Secret) field.ErrorList {
	data := field.NewPath("data")
	missing := func(keys ...string) (errs field.ErrorList) {
		for _, key := range keys {
			if _, has := s.Data[key]; !has {
				errs = append(errs, field.Required(data.Key(key), ""))
			}
		}
		return errs
	}
	jsonAt := func(key string) field.ErrorList {
		if errs := missing(key); errs != nil {
			return errs
		}
		if err := json.Unmarshal(s.Data[key], new(map[string]any)); err != nil {
			return field.ErrorList{field.Invalid(data.Key(key), "<secret contents redacted>", err.Error())}
		}
		return nil
	}
	switch s.Type {
	case corev1.SecretTypeServiceAccountToken:
		if s.Annotations[corev1.ServiceAccountNameKey] == "" {
			return field.ErrorList{field.Required(field.NewPath("metadata", "annotations").Key(corev1.ServiceAccountNameKey), "")}
		}
	case corev1.SecretTypeDockercfg:
		return jsonAt(corev1.DockerConfigKey)
	case corev1.SecretTypeDockerConfigJson:
		return jsonAt(corev1.DockerConfigJsonKey)
	case corev1.SecretTypeBasicAuth:
		if errs := missing(corev1.BasicAuthUsernameKey, corev1.BasicAuthPasswordKey); len(errs) == 2 {
			return errs
		}
	case corev1.SecretTypeSSHAuth:
		if len(s.Data[corev1.SSHAuthPrivateKey]) == 0 {
			return field.ErrorList{field.Required(data.Key(corev1.SSHAuthPrivateKey), "")}
		}
	case corev1.SecretTypeTLS:
		return missing(corev1.TLSCertKey, corev1.TLSPrivateKeyKey)
	}
	return nil
}

func secretWarnings(_ context.Context, next, _ *corev1.Secret) []string {
	if next.Type != corev1.SecretTypeTLS {
		return nil
	}
	if _, err := tls.X509KeyPair(next.Data[corev1.TLSCertKey], next.Data[corev1.TLSPrivateKeyKey]); err != nil {
		return []string{err.Error()}
	}
	return nil
}
