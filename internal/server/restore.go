package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/etcd"
	"github.com/coppice-dev/coppice/internal/files"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/shard"
	"github.com/coppice-dev/coppice/internal/store"
)

// restoreMark lies in the embedded etcd's directory until a restore has finished.
const restoreMark = ".restoring"

// Survey is what a first reading of a backup has found.
type Survey struct {
	Keys int64
	// Shard is empty for the root shard.
	Shard string
	// admins are the users of the shard's kubeconfigs, by the hashes of their tokens.
	admins map[string]string
}

// SurveyBackup reads a dump to its end, and fails unless it is whole and this release can serve it.
func SurveyBackup(ctx context.Context, dump store.Dump) (*Survey, error) {
	s := &Survey{admins: map[string]string{}}
	own := map[store.Key][]byte{}
	for entry, err := range dump.Entries {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		if s.Keys++; store.Meta.Contains(entry.Key) {
			own[entry.Key] = entry.Value
		}
	}
	if err := store.CheckFormat(own[store.FormatKey]); err != nil {
		return nil, err
	}
	var replicas []peer.AdminTokens
	var err error
	s.Shard, replicas, err = shard.Describe(own)
	for _, replica := range replicas {
		maps.Insert(s.admins, replica.Users)
	}
	return s, err
}

// RequireEmpty refuses directories that hold anything but what an unfinished restore has left.
func (p *Place) RequireEmpty() error {
	o := &p.options
	if err := o.complete(); err != nil || !p.writesRoot() {
		return err
	}
	// A volume of its own has lost+found.
	harmless := []string{"lost+found", rootLock, etcdLock}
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
			return fmt.Errorf("the directory %s holds data, such as %q, and a restore overwrites none: choose a new --root-directory", directory, entry.Name())
		}
	}
	return nil
}

func exists(directory, name string) bool {
	_, err := os.Lstat(filepath.Join(directory, name))
	return err == nil
}

// Restore writes a dump that has been surveyed. If it does not finish, no server starts on the data, and it can be run again.
func (p *Place) Restore(ctx context.Context, dump store.Dump, survey *Survey) (err error) {
	o, s := &p.options, &Server{}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err := p.RequireEmpty(); err != nil {
		return err
	}
	if p.writesRoot() {
		if err := s.lockDirectories(o); err != nil {
			return err
		}
		if err := p.RequireEmpty(); err != nil { // now that no server can start there
			return err
		}
	}
	connection, err := connectEmpty(ctx, o)
	if err != nil {
		return err
	}
	if err := errors.Join(store.Restore(ctx, connection.Engine, o.Store.Prefix, dump), connection.Close()); err != nil || !p.writesRoot() {
		return err
	}
	if err := (admins{restored: survey.admins}).saveHashes(o); err != nil || !o.embedsEtcd() {
		return err
	}
	return os.Remove(filepath.Join(o.EtcdDirectory, restoreMark))
}

func connectEmpty(ctx context.Context, o *Options) (*etcd.Connection, error) {
	if !o.embedsEtcd() {
		return etcd.Connect(ctx, o.Etcd)
	}
	if err := files.WritePrivate(filepath.Join(o.EtcdDirectory, restoreMark), []byte("coppice restore has not finished here.\n")); err != nil {
		return nil, err
	}
	if err := etcd.Erase(o.EtcdDirectory); err != nil {
		return nil, err
	}
	return etcd.Embed(ctx, o.EtcdDirectory, etcd.DefaultEmbeddedQuota)
}

// StartFlags returns those that "coppice start" needs to find the data.
func (p *Place) StartFlags() (words []string) {
	for _, name := range placeFlags {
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
		return fmt.Errorf("%s: %w", o.EtcdDirectory, store.ErrUnfinished)
	}
	for _, trace := range []string{tokenStoreName, "members-ca.crt"} {
		if exists(o.RootDirectory, trace) && etcd.IsEmpty(o.EtcdDirectory) {
			return fmt.Errorf("a server has run in %s, but there is no data in %s. Nothing has been changed. "+
				"Name the data with --embedded-etcd-directory or --etcd-servers, or run coppice restore with a backup and a new --root-directory. To start afresh, empty %[1]s",
				o.RootDirectory, o.EtcdDirectory)
		}
	}
	return nil
}
