package durability

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	database = "etcd-server/member/snap/db"
	logs     = "etcd-server/member/wal"
	firstLog = logs + "/0000000000000000-0000000000000000.wal"
)

// shrink cuts the zeros off a stopped server's log, and deletes its reserves, so that the directory is quick to copy.
func shrink(t *testing.T, directory string) (logBytes int) {
	t.Helper()
	const mostPadding = 16
	logBytes = len(bytes.TrimRight(readFile(t, directory, firstLog), "\x00"))
	kit.Must(t, os.Truncate(filepath.Join(directory, firstLog), int64(logBytes+mostPadding)))
	for _, spare := range []string{"etcd-server/reserve", logs + "/0.tmp"} {
		kit.Must(t, os.RemoveAll(filepath.Join(directory, spare)))
	}
	return logBytes
}

func overwrite(path string, at int, with []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err := file.WriteAt(with, int64(at)); err != nil {
		return err
	}
	return file.Close()
}

func noise(length int) []byte {
	random := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // never fails
	return random
}

func TestADamagedDirectoryIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	kit.Must(t, server.Stop(syscall.SIGTERM))
	logBytes, page := shrink(t, server.Directory), os.Getpagesize()
	databaseBytes := len(readFile(t, server.Directory, database))
	cut := func(length int) func(string) error {
		return func(path string) error { return os.Truncate(path, int64(length)) }
	}
	garble := func(at int, with []byte) func(string) error {
		return func(path string) error { return overwrite(path, at, with) }
	}
	for i, damage := range []struct {
		path string
		do   func(path string) error
		want string
	}{
		{database, os.Remove, "its database, member/snap/db, is missing"},
		{database, cut(0), "is missing or empty"},
		{database, cut(100), "cannot be opened"},
		{database, cut(5 * page), "has been cut off"},
		{database, garble(0, noise(2*page)), "cannot be opened"},
		{database, garble(2*page, noise(databaseBytes-2*page)), "garbled"},
		{database, garble(2*page, make([]byte, databaseBytes-2*page)), "garbled"},
		{logs, os.RemoveAll, "its log, member/wal, is missing"},
		{firstLog, cut(0), "its log"},
		{firstLog, cut(logBytes / 2), "its log, member/wal, ends at entry"},
		{firstLog, garble(logBytes/2, noise(64)), "its log"},
		{firstLog, garble(logBytes/2, make([]byte, 2048)), "its log"},
		{"etcd-server/member", os.RemoveAll, "a server has run in"},
		{"etcd-server", os.RemoveAll, "a server has run in"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			directory := t.TempDir()
			kit.Must(t, os.CopyFS(directory, os.DirFS(server.Directory)))
			kit.Must(t, damage.do(filepath.Join(directory, damage.path)))
			before := fingerprint(t, directory)
			kit.Contains(t, coppice(t, 1, "start", "--secure-port", "0", "--root-directory", directory),
				damage.want, "Nothing has been changed", "coppice restore")
			if !maps.Equal(before, fingerprint(t, directory)) {
				t.Error("the directory has changed")
			}
		})
	}
}

// A sector of noise in any page is refused, unless it does the structure no harm. etcd itself would panic.
func TestEachGarbledPageIsFound(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	kit.Must(t, server.Stop(syscall.SIGTERM))
	path := filepath.Join(server.Directory, database)
	sound, page, refused := readFile(t, path), os.Getpagesize(), 0
	for at := 2 * page; at < len(bytes.TrimRight(sound, "\x00")); at += page {
		for _, skip := range []int{16 * (at / page % 2), 512} { // 16 spares the page's header
			kit.Must(t, os.WriteFile(path, sound, 0o600))
			kit.Must(t, overwrite(path, at+skip, noise(512)))
			if err := etcd.Peek(filepath.Join(server.Directory, "etcd-server"), "", func(kv.Dump) error { return nil }); err != nil {
				kit.Contains(t, err.Error(), "is damaged")
				refused++
				continue
			}
			// This is the walk over all pages that etcd's start makes.
			db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true})
			kit.Must(t, err)
			kit.Must(t, db.Close())
		}
	}
	if refused == 0 {
		t.Error("no page was in use")
	}
}

func TestATornLastWriteIsNoDamage(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	server.Admin.Create(kit.ConfigMap("name: acknowledged")).OK()
	server.Kill()
	// Records are aligned to 8 bytes. This one says that it has 4096, of which few have reached the disk.
	end := (len(bytes.TrimRight(readFile(t, server.Directory, firstLog), "\x00")) + 7) &^ 7
	kit.Must(t, overwrite(filepath.Join(server.Directory, firstLog), end, append([]byte{0, 16, 0, 0, 0, 0, 0, 0}, noise(100)...)))
	server.Restart()
	server.Admin.Get(kit.ConfigMaps + "/acknowledged").OK()
	server.Check()
}
