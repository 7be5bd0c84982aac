package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"

	"github.com/coppice-dev/coppice/internal/storage/backup"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// backupOptions are the flags of the backups that a server takes by itself.
type backupOptions struct {
	directory string
	every     time.Duration
	keep      int
}

func (o *backupOptions) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.directory, "backup-directory", "",
		"`directory` for the server's own backups (default backups in the root directory; none with an external etcd)")
	flags.DurationVar(&o.every, "backup-interval", 6*time.Hour, "time between two of those backups; 0 takes none")
	flags.IntVar(&o.keep, "backups-to-keep", 4, "`number` of those backups that are kept")
}

func (o *Options) completeBackups() error {
	backups := &o.Backups
	if o.embedsEtcd() {
		backups.directory = cmp.Or(backups.directory, filepath.Join(o.RootDirectory, "backups"))
	}
	switch {
	case backups.every != 0 && backups.every < time.Second:
		return errors.New("--backup-interval must be a second or more, or 0 for no backups")
	case backups.keep < 1:
		return errors.New("--backups-to-keep must be 1 or more")
	case backups.directory == "" && backups.every != 0 && (o.flags.Changed("backup-interval") || o.flags.Changed("backups-to-keep")):
		return errors.New("with an external etcd, --backup-interval and --backups-to-keep need --backup-directory")
	}
	return nil
}

// scheduleBackups returns the metrics of the backups, if any are to be taken.
func (a *assembly) scheduleBackups(o *Options) ([]prometheus.Collector, error) {
	directory := o.Backups.directory
	if directory == "" || o.Backups.every == 0 {
		return nil, nil
	}
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return nil, fmt.Errorf("--backup-directory: %w", err)
	}
	schedule := &backup.Schedule{DB: a.objects.DB, Every: o.Backups.every, Shelf: backup.Shelf{
		// With the installation in the name, a server that has been started afresh does not push out the backups of a lost one.
		Name:      fmt.Sprintf("%s-%.8s", a.peers.Self.Name, a.memberFiles.identity().Fingerprint()),
		Directory: directory, Keep: o.Backups.keep, Spare: func() (int64, error) { return etcd.SpareBytes(directory) },
	}}
	if o.Encryption.keyFile == "" { // a key that is kept apart from the data must stay apart
		schedule.Keyring = a.keys.Ring.Text()
	}
	a.backups = schedule
	a.duties = append(a.duties, func(ctx context.Context, _ kv.Term) { schedule.Run(ctx) })
	return schedule.Collectors(), nil
}
