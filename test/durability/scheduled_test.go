package durability

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	lastBackup  = "coppice_backup_last_success_timestamp_seconds"
	everySecond = "--backup-interval=1s"
)

func backupsIn(t *testing.T, directory string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(directory, "root-*.backup"))
	kit.Must(t, err)
	return files
}

// awaitBackups returns once that many have been begun and finished from now on.
func awaitBackups(t *testing.T, server *kit.Process, count int) {
	t.Helper()
	const line = "Took a backup"
	wanted := strings.Count(server.Log(), line) + count + 1
	kit.Eventually(t, func() error {
		if taken := strings.Count(server.Log(), line); taken < wanted {
			return fmt.Errorf("%d backups of %d have been taken", taken, wanted)
		}
		return nil
	})
}

func TestAServerKeepsItsOwnBackups(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, everySecond, "--backups-to-keep=2")
	server.Admin.In("root").Post(secrets, "{metadata: {name: a}, stringData: {a: b}}").OK()
	awaitBackups(t, server, 2)
	kit.Must(t, server.Stop(syscall.SIGTERM))
	files := backupsIn(t, filepath.Join(server.Directory, "backups"))
	if len(files) != 2 {
		t.Fatalf("it has kept %q", files)
	}

	// A restart finds them, and takes none before its time.
	server.Restart("--backup-interval=1h")
	kit.Eventually(t, func() error {
		taken := time.Unix(int64(server.Master.Get("/metrics").Figure(lastBackup)), 0).UTC()
		if !strings.Contains(files[1], taken.Format("20060102T150405Z")) {
			return fmt.Errorf("the last backup is said to be of %v, and is %s", taken, files[1])
		}
		return nil
	})

	restored := kit.NewProcess(t, "start")
	coppice(t, 0, "restore", files[1], "--root-directory", restored.Directory)
	restored.Restart()
	restored.Admin.In("root").Get(secrets+"/a").Has(".data.a", "Yg==")
}

func TestAKeyThatIsKeptApartStaysOutOfThoseBackups(t *testing.T) {
	t.Parallel()
	directory, key := t.TempDir(), kit.KeyFile(t)
	server := kit.StartProcess(t, everySecond, key, "--backup-directory", directory, "--etcd-servers", kit.Etcd(t))
	server.Admin.In("root").Post(secrets, "{metadata: {name: a}, stringData: {a: b}}").OK()
	awaitBackups(t, server, 1)
	server.Kill()
	files := backupsIn(t, directory)

	restored := kit.NewProcess(t, "start")
	kit.Contains(t, coppice(t, 0, "restore", files[len(files)-1], "--root-directory", restored.Directory), "holds no key")
	restored.Restart(key)
	restored.Admin.In("root").Get(secrets+"/a").Has(".data.a", "Yg==")
}

func TestAFreshServerLeavesTheBackupsOfALostOne(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	for installations := 1; installations <= 2; installations++ {
		server := kit.StartProcess(t, everySecond, "--backups-to-keep=1", "--backup-directory", directory)
		awaitBackups(t, server, 1)
		kit.Must(t, server.Stop(syscall.SIGTERM))
		if files := backupsIn(t, directory); len(files) != installations {
			t.Fatalf("%d installations have left %q", installations, files)
		}
	}
}

func TestBadBackupFlagsAreRefused(t *testing.T) {
	t.Parallel()
	for cause, flags := range map[string][]string{
		"a second or more":        {"--backup-interval=-1h"},
		"must be 1 or more":       {"--backups-to-keep=0"},
		"need --backup-directory": {everySecond, "--etcd-servers", kit.Etcd(t)},
		"--backup-directory: ":    {"--backup-directory", kit.WriteFile(t, "file", "")},
	} {
		kit.Contains(t, coppice(t, 1, append([]string{"start", "--secure-port=0", "--root-directory", t.TempDir()}, flags...)...), cause)
	}
}
