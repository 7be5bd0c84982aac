package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/app/fsck"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Place says where a shard's data lies, for the commands that work on it without its server.
type Place struct{ options Options }

var placeFlags = []string{
	"root-directory", "embedded-etcd-directory", "etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile", "etcd-prefix",
}

// AddFlags registers those flags of "coppice start" that say so, and that of the key file.
func (p *Place) AddFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("start", pflag.ContinueOnError)
	p.options.AddFlags(all)
	for _, name := range placeFlags {
		flags.AddFlag(all.Lookup(name))
	}
	flags.AddFlag(all.Lookup(keyFileFlag))
	flags.Lookup(keyFileFlag).Usage = "`file` with the keys that encrypt Secrets (default " +
		encryption.FileName + " in the root directory)"
}

// Given reports whether any flag has said where the data lies.
func (p *Place) Given() (given bool) {
	for _, name := range placeFlags {
		given = given || p.options.flags.Changed(name)
	}
	return given
}

// Peek calls read with the data, which it leaves as it is.
func (p *Place) Peek(ctx context.Context, read func(kv.Dump) error) error {
	o := &p.options
	if err := o.complete(); err != nil {
		return err
	}
	if o.embedsEtcd() {
		if err := requireWhole(o); err != nil {
			return err
		}
		err := etcd.Peek(o.EtcdDirectory, o.Store.Prefix, read)
		if errors.Is(err, etcd.ErrInUse) {
			return fmt.Errorf("cannot read %s: %w. Ask that server instead, with --kubeconfig %s", o.EtcdDirectory, err, o.KubeconfigPath)
		}
		return err
	}
	engine, err := etcd.Connect(ctx, o.Etcd)
	if err != nil {
		return err
	}
	dump, err := kv.Peek(ctx, engine, o.Store.Prefix)
	if err == nil {
		err = read(dump)
	}
	return cmp.Or(err, engine.Close())
}

// DeleteDamaged deletes the values at those keys that are still damaged, and returns how many those were.
func (p *Place) DeleteDamaged(ctx context.Context, keys []kv.Key) (count int, err error) {
	s := &Server{}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := s.openStore(ctx, &p.options); err != nil {
		return 0, err
	}
	for _, key := range keys {
		deleted, err := gc.DeleteDamaged(ctx, &object.Store{DB: s.db}, key)
		if err != nil {
			return count, fmt.Errorf("cannot delete %s: %w", key, err)
		}
		if deleted {
			count++
		}
	}
	return count, nil
}

// AddProvidersFlag registers the flag that Check needs to look inside what a provider has encrypted.
func (p *Place) AddProvidersFlag(flags *pflag.FlagSet) {
	flags.AddFlag(p.options.flags.Lookup(providersFlag))
}

// Check checks a dump, with the keys that it has and those that the flags lead to.
func (p *Place) Check(ctx context.Context, dump kv.Dump) (report *fsck.Report, _ error) {
	err := p.WithKeys(ctx, dump, func(keys *encryption.Keys) (err error) {
		report, err = fsck.Run(ctx, dump.Entries, keys)
		return err
	})
	return report, err
}

// AddKeyFlags registers only the flags that WithKeys needs for a backup.
func (p *Place) AddKeyFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("place", pflag.ContinueOnError)
	p.AddFlags(all)
	all.Lookup(keyFileFlag).Usage = "`file` with the keys that encrypt Secrets, if the backup lacks them"
	flags.AddFlag(all.Lookup(keyFileFlag))
	p.AddProvidersFlag(flags)
}

// WithKeys calls use with the keys that a dump has and those that the flags lead to.
func (p *Place) WithKeys(ctx context.Context, dump kv.Dump, use func(*encryption.Keys) error) (err error) {
	s, from := &Server{}, p.options.encryptionFiles()
	defer func() { err = errors.Join(err, s.Close()) }()
	if !p.Given() || !p.writesRoot() {
		from.DefaultKey = ""
	}
	keys, err := s.loadKeys(ctx, from)
	if err != nil {
		return err
	}
	carried, err := encryption.ParseKeyring(dump.Keyring)
	if err != nil {
		return fmt.Errorf("the backup's keys are damaged: %w", err)
	}
	keys.Ring = keys.Ring.With(carried)
	return use(keys)
}
