// Command release builds the release archives and their checksums. "make dist" runs it at the top of a clone.
//
// Start with main.go. pack.go writes the archives.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// stamped is the package whose variables the linker sets.
const stamped = "github.com/coppice-dev/coppice/internal/base/version"

// shipped lies beside the program. Only what git tracks is taken, since trying the examples leaves keys and state behind.
var shipped = []string{"LICENSE", "README.md", "CONTRIBUTING.md", "docs", "examples", "deploy"}

// A release's name becomes the build metadata of a semantic version, which kubectl and Helm parse.
var releasePattern = regexp.MustCompile(`^[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*$`)

type release struct {
	name, directory string
	portable        bool

	commit string
	date   time.Time
	files  []string
}

// seldomRun are packages that no request spends time in. They are compiled without inlining, which makes the program smaller.
var seldomRun = []string{
	"k8s.io/api/.../v1alpha...", "k8s.io/api/.../v1beta...", "k8s.io/api/resource/...", "k8s.io/client-go/applyconfigurations/...",
	"k8s.io/client-go/informers/...", "k8s.io/client-go/kubernetes/...", "k8s.io/client-go/listers/...", "sigs.k8s.io/kustomize/...",
}

func main() {
	var r release
	flag.StringVar(&r.name, "version", "", "the release's name (default: from git describe)")
	flag.StringVar(&r.directory, "o", "dist", "the directory for the archives")
	flag.BoolVar(&r.portable, "portable", true,
		"build without cgo and without this machine's paths; false reuses what go build has compiled")
	flag.Parse()
	if err := r.make(context.Background(), flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func (r *release) make(ctx context.Context, platforms []string) error {
	if len(platforms) == 0 {
		return errors.New("name at least one platform, such as linux/amd64")
	}
	if err := r.describe(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(r.directory, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range platforms {
		name, archive, err := r.build(ctx, platform)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := os.WriteFile(filepath.Join(r.directory, name), archive, 0o644); err != nil {
			return err
		}
		fmt.Println(filepath.Join(r.directory, name))
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name)
	}
	return os.WriteFile(filepath.Join(r.directory, "coppice_"+r.name+"_checksums.txt"), sums, 0o644)
}

// describe takes all that it needs from git, and nothing from the clock, so that one commit always gives the same bytes.
func (r *release) describe(ctx context.Context) (err error) {
	git := func(args ...string) string {
		if err != nil {
			return ""
		}
		command := exec.CommandContext(ctx, "git", args...)
		command.Stderr = os.Stderr
		var output []byte
		if output, err = command.Output(); err != nil {
			err = fmt.Errorf("a release is made from a clone, but git %s failed: %w", args[0], err)
		}
		return strings.TrimRight(string(output), "\n\x00")
	}
	if r.name == "" {
		r.name = git("describe", "--tags", "--always", "--dirty")
	}
	r.commit, r.files = git("rev-parse", "HEAD"), strings.Split(git(append([]string{"ls-files", "-z"}, shipped...)...), "\x00")
	date := git("show", "--no-patch", "--no-show-signature", "--format=%cI")
	if err != nil {
		return err
	}
	if !releasePattern.MatchString(r.name) {
		return fmt.Errorf("the version %q must be letters, digits and hyphens between dots, as in VERSION=v1.2.0-rc.1", r.name)
	}
	r.date, err = time.Parse(time.RFC3339, date)
	return err
}

// build returns one platform's archive, and the name of its file.
func (r *release) build(ctx context.Context, platform string) (name string, archive []byte, err error) {
	system, architecture, ok := strings.Cut(platform, "/")
	if !ok || system == "" || architecture == "" {
		return "", nil, errors.New("a platform has the form linux/amd64")
	}
	scratch, err := os.MkdirTemp("", "coppice-dist")
	if err != nil {
		return "", nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()

	program := filepath.Join(scratch, "coppice")
	command := exec.CommandContext(ctx, "go", "build", "-o", program, "-ldflags",
		fmt.Sprintf("-s -w -funcalign=16 -X %s.release=%s -X %[1]s.commit=%[3]s", stamped, r.name, r.commit))
	command.Env, command.Stderr = append(os.Environ(), "GOOS="+system, "GOARCH="+architecture), os.Stderr
	if r.portable {
		command.Args, command.Env = append(command.Args, "-trimpath"), append(command.Env, "CGO_ENABLED=0")
		for _, packages := range seldomRun {
			command.Args = append(command.Args, "-gcflags", packages+"=-l")
		}
	}
	command.Args = append(command.Args, "./cmd/coppice")
	if err := command.Run(); err != nil {
		return "", nil, fmt.Errorf("go build: %w", err)
	}
	top := strings.Join([]string{"coppice", r.name, system, architecture}, "_")
	archive, err = pack(top, program, r.files, r.date)
	return top + ".tar.gz", archive, err
}
