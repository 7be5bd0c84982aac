package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// pluginHeader tells our scripts, which may be replaced, from other programs.
const pluginHeader = "#!/bin/sh\n# Written by coppice install-plugins.\n"

// plugins has the words that each script puts after "coppice". kubectl asks no plugin to complete what follows "create".
var plugins = map[string]string{
	"kubectl-ws":               "ws",
	"kubectl_complete-ws":      cobra.ShellCompRequestCmd + " ws",
	"kubectl-kcp":              "",
	"kubectl_complete-kcp":     cobra.ShellCompRequestCmd,
	"kubectl-create-workspace": "create workspace",
}

func newInstallPluginsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "install-plugins DIR",
		Short: "Make kubectl ws, kubectl kcp and kubectl create workspace work",
		Long: `Make kubectl ws, kubectl kcp and kubectl create workspace work, with completion.

This writes small shell scripts that call this very program. DIR has to be on your PATH.`,
		Example: `  coppice install-plugins ~/.local/bin
  kubectl ws tree
  kubectl kcp get all --internal-resources=true`,
		Args:              arguments(1, 1),
		ValidArgsFunction: firstArgument(cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)),
	}
	force := command.Flags().Bool("force", false, "Replace other programs of those names, such as kcp's own plugins")
	command.RunE = func(command *cobra.Command, args []string) error { return installPlugins(command, args[0], *force) }
	return command
}

func installPlugins(command *cobra.Command, directory string, force bool) error {
	self, err := ownPath()
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(plugins))
	for _, name := range names {
		path := filepath.Join(directory, name)
		if old, err := os.ReadFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err == nil && !force && !bytes.HasPrefix(old, []byte(pluginHeader)) {
			return fmt.Errorf("%s is another program: choose another directory, or replace it with --force", path)
		}
	}
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	for _, name := range names {
		call := strings.TrimSpace(shellWord(self) + " " + plugins[name])
		if err := fileutil.Write(filepath.Join(directory, name), []byte(pluginHeader+"exec "+call+` "$@"`+"\n"), 0o755); err != nil {
			return err
		}
	}
	if found, err := exec.LookPath("kubectl-ws"); err != nil {
		client.Say(command.ErrOrStderr(), "kubectl will find them once %s is on your PATH.", directory)
	} else if !sameFile(found, filepath.Join(directory, "kubectl-ws")) {
		client.Say(command.ErrOrStderr(), "kubectl will find %s instead, until %s comes before it on your PATH.", found, directory)
	}
	return result(command, "Installed kubectl ws, kubectl kcp and kubectl create workspace in %s.", directory)
}

// ownPath prefers the path that this program was called by, since a package manager keeps that link across upgrades.
func ownPath() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if called, err := exec.LookPath(os.Args[0]); err == nil && sameFile(called, self) {
		self = called
	}
	if strings.Contains(self, string(filepath.Separator)+"go-build") {
		return "", errors.New("go run keeps this program only for a while: go install it, and run that")
	}
	return filepath.Abs(self)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
