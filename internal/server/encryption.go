package server

import (
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/coppice-dev/coppice/internal/object"
)

// loadEncryption returns nil if no file is named.
func (s *Server) loadEncryption(ctx context.Context, file string) (func(object.Resource) value.Transformer, error) {
	if file == "" {
		return nil, nil
	}
	// The connections to KMS plugins last as long as this context.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s.onClose(func() error {
		cancel()
		return nil
	})
	config, err := encryptionconfig.LoadEncryptionConfig(ctx, file, false, "coppice")
	if err != nil {
		return nil, fmt.Errorf("--encryption-provider-config: %w", err)
	}
	transformers := encryptionconfig.StaticTransformers(config.Transformers)
	return func(resource object.Resource) value.Transformer {
		return transformers.TransformerForResource(resource.GroupResource())
	}, nil
}
