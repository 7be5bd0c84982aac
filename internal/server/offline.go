package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/check"
	"github.com/coppice-dev/coppice/internal/etcd"
	"github.com/coppice-dev/coppice/internal/store"
)

// Place says where a shard's data lies, for the commands that work on it without its server.
type Place struct{ options Options }

var placeFlags = []string{"root-directory", "embedded-etcd-directory", "etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile", "etcd-prefix"}

// AddFlags registers those flags of "coppice start" that say so.
func (p *Place) AddFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("start", pflag.ContinueOnError)
	p.options.AddFlags(all)
	for _, name := range placeFlags {
		flags.AddFlag(all.Lookup(name))
	}
}

// Given reports whether any of them has been given.
func (p *Place) Given() (given bool) {
	for _, name := range placeFlags {
		given = given || p.options.flags.Changed(name)
	}
	return given
}

// Peek calls read with the data, which it leaves as it is.
func (p *Place) Peek(ctx context.Context, read func(store.Dump) error) error {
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
	connection, err := etcd.Connect(ctx, o.Etcd)
	if err != nil {
		return err
	}
	dump, err := store.Peek(ctx, connection.Engine, o.Store.Prefix)
	if err == nil {
		err = read(dump)
	}
	return cmp.Or(err, connection.Close())
}

// Check checks a dump. encryptionFile is that of --encryption-provider-config, and may be empty.
func Check(ctx context.Context, dump store.Dump, encryptionFile string) (*check.Report, error) {
	s := &Server{}
	var report *check.Report
	transformer, err := s.loadEncryption(ctx, encryptionFile)
	if err == nil {
		report, err = check.Run(ctx, dump.Entries, transformer)
	}
	return report, errors.Join(err, s.Close())
}
