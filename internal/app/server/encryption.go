package server

import (
	"context"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/storage/encryption"
)

const keyFileFlag, providersFlag = "encryption-key-file", "encryption-provider-config"

// encryptionOptions are the flags of encryption at rest.
type encryptionOptions struct{ keyFile, providersFile string }

func (o *encryptionOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.keyFile, keyFileFlag, "", "`file` with the keys that encrypt Secrets (default "+
		encryption.FileName+" in the root directory, which the first start makes)")
	flags.StringVar(&o.providersFile, providersFlag, "",
		"`file` with an EncryptionConfiguration, to encrypt further resources or to use a KMS")
}

func (o *Options) encryptionFiles() encryption.Files {
	return encryption.Files{
		Key: o.Encryption.keyFile, DefaultKey: filepath.Join(o.RootDirectory, encryption.FileName), Providers: o.Encryption.providersFile,
	}
}

func (s *Server) loadKeys(ctx context.Context, from encryption.Files) (*encryption.Keys, error) {
	// The connections to KMS plugins last as long as this context.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s.onClose(func() error {
		cancel()
		return nil
	})
	return encryption.Load(ctx, from)
}
