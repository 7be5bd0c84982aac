package cli

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestReadme runs the README's own commands, and compares the last one's output with what the README shows.
func TestReadme(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile(filepath.Join(kit.Root(), "README.md"))
	kit.Must(t, err)
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(readme), 3)
	if len(blocks) < 3 {
		t.Fatal("the README lacks its blocks: set-up, commands, output")
	}
	start, commands, shown := regexp.MustCompile(`(?m)^coppice start[^#\n]*`).FindString(blocks[0][1]), blocks[1][1], blocks[2][1]
	kit.Contains(t, start, "coppice start")

	clone := t.TempDir()
	kit.Must(t, os.Symlink(filepath.Join(kit.Root(), "examples"), filepath.Join(clone, "examples")))
	path := filepath.Dir(kit.Program(t, "kubectl")) + string(filepath.ListSeparator) + os.Getenv("PATH")
	shell := func(script string) *exec.Cmd {
		command := exec.CommandContext(t.Context(), "sh", "-ec", script)
		command.Dir, command.Env = clone, []string{"PATH=" + path, "HOME=" + clone}
		return command
	}

	server := shell("exec " + start + " --secure-port 0")
	greeting, err := server.StdoutPipe()
	kit.Must(t, err)
	kit.Must(t, server.Start())
	defer func() {
		kit.Must(t, server.Process.Signal(syscall.SIGTERM))
		kit.Must(t, server.Wait())
	}()
	_, err = bufio.NewReader(greeting).ReadString('\n')
	kit.Must(t, err)

	output, err := shell(commands).CombinedOutput()
	if err != nil || !strings.HasSuffix(string(output), shown) {
		t.Fatalf("the commands ended with %v, and printed:\n%s\nThe README shows:\n%s", err, output, shown)
	}
}
