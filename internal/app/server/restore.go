package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// restoreMark lies in the embedded etcd's directory until a restore has finished.
const restoreMark = ".restoring"

// RequireEmpty refuses directories that hold anything but what an unfinished restore has left.
func (p *Place) RequireEmpty() error {
	o := &p.options
	if err := o.complete(); err != nil || !p.writesRoot() {
		return err
	}
	// A volume of its own has lost+found.
	harmless := []string{"lost+found", rootLock, etcdLock, encryption.FileName}
	if o.embedsEtcd() {
		if filepath.Dir(o.EtcdDirectory) == filepath.Clean(o.RootDirectory) {
			harmless = append(harmless, filepath.Base(o.EtcdDirectory))
		}
		if exists(o.EtcdDirectory, restoreMark) {
			harmless = append(harmless, tokenStoreName)
		} else if err := requireOnly(o.EtcdDirectory, harmless); err != nil {
			return err
		}
	}
	return requireOnly(o.RootDirectory, harmless)
}

// writesRoot is false for a restore into an external etcd alone, whose replicas may still have their directories.
func (p *Place) writesRoot() bool {
	return p.options.embedsEtcd() || p.options.flags.Changed("root-directory")
}

func requireOnly(directory string, harmless []string) error {
	entries, err := os.ReadDir(directory)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if !slices.Contains(harmless, entry.Name()) {
			return fmt.Errorf("the directory %s holds data, such as %q, and a restore overwrites none: choose a new --root-directory",
				directory, entry.Name())
		}
	}
	return nil
}

func exists(directory, name string) bool {
	_, err := os.Lstat(filepath.Join(directory, name))
	return err == nil
}

// Restore writes a dump that has been surveyed. If it does not finish, no server starts on the data, and it can be run again.
// With replaceKeys, no credential that the shard itself has issued comes back.
func (p *Place) Restore(ctx context.Context, dump kv.Dump, survey *Survey, replaceKeys bool) (err error) {
	o, s := &p.options, &Server{}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := p.RequireEmpty(); err != nil {
		return err
	}
	if replaceKeys && !p.writesRoot() {
		return errors.New("--replace-signing-keys needs a new --root-directory: " +
			"the replicas' former ones hold the old authorities and tokens")
	}
	if p.writesRoot() {
		if err := s.lockDirectories(o); err != nil {
			return err
		}
		if err := p.RequireEmpty(); err != nil { // now that no server can start there
			return err
		}
	}
	if survey.KeyFile, err = p.restoreKeys(survey.keyring, replaceKeys); err != nil {
		return err
	}
	admins := admins{restored: survey.admins}
	if replaceKeys {
		dump, admins.restored = withoutKeys(dump), nil
	}
	engine, err := connectEmpty(ctx, o)
	if err != nil {
		return err
	}
	if err := errors.Join(kv.Restore(ctx, engine, o.Store.Prefix, dump), engine.Close()); err != nil || !p.writesRoot() {
		return err
	}
	if err := admins.saveHashes(o); err != nil || !o.embedsEtcd() {
		return err
	}
	return os.Remove(filepath.Join(o.EtcdDirectory, restoreMark))
}

func connectEmpty(ctx context.Context, o *Options) (etcd.Engine, error) {
	if !o.embedsEtcd() {
		return etcd.Connect(ctx, o.Etcd)
	}
	if err := fileutil.WritePrivate(filepath.Join(o.EtcdDirectory, restoreMark),
		[]byte("coppice restore has not finished here.\n")); err != nil {
		return nil, err
	}
	if err := etcd.Erase(o.EtcdDirectory); err != nil {
		return nil, err
	}
	return etcd.Embed(ctx, o.EtcdDirectory, etcd.DefaultEmbeddedQuota)
}

// StartFlags returns those that "coppice start" needs to find the data.
func (p *Place) StartFlags() (words []string) {
	for _, name := range append(slices.Clone(placeFlags), keyFileFlag) {
		if flag := p.options.flags.Lookup(name); name == "etcd-servers" && flag.Changed {
			words = append(words, "--"+name, strings.Join(p.options.Etcd.Servers, ","))
		} else if flag.Changed || (name == "root-directory" && p.writesRoot()) {
			words = append(words, "--"+name, flag.Value.String())
		}
	}
	return words
}

// requireWhole keeps a server from starting on a part of a backup, or afresh beside the files of one whose data has gone.
func requireWhole(o *Options) error {
	if exists(o.EtcdDirectory, restoreMark) {
		return fmt.Errorf("%s: %w", o.EtcdDirectory, kv.ErrUnfinished)
	}
	for _, trace := range []string{tokenStoreName, "members-ca.crt"} {
		if exists(o.RootDirectory, trace) && etcd.IsEmpty(o.EtcdDirectory) {
			return fmt.Errorf("a server has run in %s, but there is no data in %s. Nothing has been changed. "+
				"Name the data with --embedded-etcd-directory or --etcd-servers, "+
				"or run coppice restore with a backup and a new --root-directory. To start afresh, empty %[1]s",
				o.RootDirectory, o.EtcdDirectory)
		}
	}
	return nil
}
