package durability

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// onSmallDisk runs the test again in namespaces of its own, where it needs no privilege to mount a disk that nobody else sees.
func onSmallDisk(t *testing.T, mebibytes int, test func(disk string)) {
	const variable, refused = "COPPICE_TEST_DISK", 77
	if disk := os.Getenv(variable); disk != "" {
		if syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", mebibytes, "m")) != nil {
			os.Exit(refused)
		}
		test(disk)
		return
	}
	t.Parallel()
	self, err := os.Executable()
	kit.Must(t, err)
	again := exec.CommandContext(t.Context(), self, "-test.run", "^"+t.Name()+"$", "-test.v")
	again.Env = append(os.Environ(), variable+"="+t.TempDir())
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := again.CombinedOutput()
	if exit, ran := errors.AsType[*exec.ExitError](err); err != nil && (!ran || exit.ExitCode() == refused) {
		t.Skipf("this system does not let a user mount a tmpfs: %v", err)
	}
	kit.Contains(t, string(output), "--- PASS: "+t.Name())
}

// exhaust fills a disk as another program would.
func exhaust(t *testing.T, disk string) (free func()) {
	file, err := os.CreateTemp(disk, "filler")
	kit.Must(t, err)
	for block := make([]byte, 1<<20); !errors.Is(err, syscall.ENOSPC); _, err = file.Write(block) {
		kit.Must(t, err)
	}
	kit.Must(t, file.Close())
	return func() { kit.Must(t, os.Remove(file.Name())) }
}

// awaitRefusal repeats a small change, since the disk is not measured for each write.
func awaitRefusal(c *kit.Client, reason string) {
	c.T.Helper()
	kit.Eventually(c.T, func() error {
		answer := c.Patch(kit.ConfigMaps+"/kept", fmt.Sprintf("{metadata: {labels: {at: t%d}}}", time.Now().UnixNano()))
		if answer.Code != insufficient || !strings.Contains(string(answer.Body), reason) {
			return fmt.Errorf("want %q from %s", reason, answer)
		}
		return nil
	})
}

func TestAFullDiskStopsOnlyGrowth(t *testing.T) {
	onSmallDisk(t, 450, func(disk string) {
		server := kit.StartProcess(t, "--root-directory", filepath.Join(disk, "data"))
		c := server.Admin
		for _, name := range []string{"kept", "first", "second"} {
			c.Create(kit.ConfigMap("name: " + name)).OK()
		}
		readAndDelete(c, fill(c, 500<<10, "the server's disk has less than 256 MiB left"))
		awaitRoom(c)

		// The reserve carries deletes when another program takes the rest, and after the reserve there are reads.
		free := exhaust(t, disk)
		awaitRefusal(c, "deletes still work")
		readAndDelete(c, []string{kit.ConfigMaps + "/first"})
		freeMore := exhaust(t, disk)
		awaitRefusal(c, "only reads work")
		c.Get(kit.ConfigMaps + "/second").OK()
		c.Delete(kit.ConfigMaps+"/second").Want(insufficient, "no space left")
		save(t, server)
		free()
		freeMore()
		awaitRoom(c)
		server.Check()
	})
}

func TestALongLogLeavesAFullDisk(t *testing.T) {
	onSmallDisk(t, 500, func(disk string) {
		server := kit.StartProcess(t, "--root-directory", filepath.Join(disk, "data"), "--etcd-compaction-interval", "50ms")
		c := server.Admin
		answer := send(c, http.MethodPost, kit.ConfigMaps, bulky("only", "a", 900<<10)).OK()
		for i := 1; answer.Code != insufficient; i++ {
			answer.OK()
			answer = send(c, http.MethodPut, kit.ConfigMaps+"/only", bulky("only", string(rune('a'+i%2)), 900<<10))
		}
		awaitRoom(c)
		server.Kill()
		server.Restart()
		server.Admin.Get(kit.ConfigMaps + "/only").OK()
	})
}

func TestAStartWithoutSpaceSaysSo(t *testing.T) {
	onSmallDisk(t, 20, func(disk string) {
		start := []string{"start", "--secure-port", "0", "--root-directory", filepath.Join(disk, "data")}
		kit.Contains(t, coppice(t, 1, start...), "no space left")
		exhaust(t, disk)
		kit.Contains(t, coppice(t, 1, start...), "no space left")
	})
}
