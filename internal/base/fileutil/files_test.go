package fileutil

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func streaming(content string, failure error) func(path string) error {
	return func(path string) error {
		return StreamPrivate(path, func(to io.Writer) error {
			_, err := io.WriteString(to, content)
			return errors.Join(err, failure)
		})
	}
}

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	private := func(path string) error { return WritePrivate(path, []byte("new")) }
	shared := func(path string) error { return Write(path, []byte("new"), 0o666) }
	rewrite := func(path string) error { return Rewrite(path, []byte("new")) }
	for name, test := range map[string]struct {
		// before is the mode of the file, which holds "old". Zero means that there is none.
		before, after fs.FileMode
		throughLink   bool
		write         func(path string) error
		want          string
	}{
		"a new private file":           {0, 0o600, false, private, "new"},
		"a private file over a public": {0o644, 0o600, false, private, "new"},
		"a mode whatever the umask":    {0, 0o666, false, shared, "new"},
		"a rewrite keeps the mode":     {0o640, 0o640, false, rewrite, "new"},
		"a rewrite follows a link":     {0o640, 0o640, true, rewrite, "new"},
		"a read-only file is refused":  {0o444, 0o444, false, rewrite, "old"},
		"a stream is private":          {0o644, 0o600, false, streaming("new", nil), "new"},
		"a stream follows a link":      {0o600, 0o600, true, streaming("new", nil), "new"},
		"a stream that fails half way": {0o644, 0o644, false, streaming("ne", errors.New("cut off")), "old"},
	} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			file := filepath.Join(directory, "file")
			if test.before != 0 {
				must(t, errors.Join(os.WriteFile(file, []byte("old"), 0o600), os.Chmod(file, test.before)))
			}
			path := file
			if test.throughLink {
				path = filepath.Join(t.TempDir(), "link")
				must(t, os.Symlink(file, path))
			}
			if err := test.write(path); (err == nil) != (test.want == "new") {
				t.Errorf("the write has ended with %v", err)
			}
			content, errRead := os.ReadFile(file)
			info, errStat := os.Stat(file)
			entries, errList := os.ReadDir(directory)
			must(t, errors.Join(errRead, errStat, errList))
			if string(content) != test.want || info.Mode() != test.after || len(entries) != 1 {
				t.Errorf("the file holds %q with the mode %v, and the directory has %v", content, info.Mode(), entries)
			}
		})
	}
}

func TestTheSameContentIsNotWrittenAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	write := func() fs.FileInfo {
		must(t, WritePrivate(path, []byte("same")))
		info, err := os.Stat(path)
		must(t, err)
		return info
	}
	if first, second := write(), write(); !os.SameFile(first, second) {
		t.Error("the file has been replaced")
	}
}

func TestAStreamReplacesOnlyAPlainFile(t *testing.T) {
	dangling := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink("nowhere", dangling))
	for _, path := range []string{t.TempDir(), dangling} {
		if streaming("new", nil)(path) == nil {
			t.Errorf("%s has been replaced", path)
		}
	}
}
