package fileutil

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WritePrivate replaces a file, for its owner's eyes only. After a crash it has either its old content or the new.
func WritePrivate(path string, content []byte) error { return Write(path, content, 0o600) }

// Rewrite is Write for a file that someone else made. Its mode stays, and so do symbolic links to it.
func Rewrite(path string, content []byte) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	if info.Mode().Perm()&0o200 == 0 || !info.Mode().IsRegular() {
		return fmt.Errorf("cannot write %s: it is read-only", path)
	}
	return Write(target, content, info.Mode().Perm())
}

// Write is WritePrivate with any mode. A file that has the content already is left alone.
func Write(path string, content []byte, mode fs.FileMode) error {
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, content) {
		return nil
	}
	return replace(path, mode, func(to io.Writer) error {
		if _, err := to.Write(content); err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
		return nil
	})
}

// StreamPrivate is WritePrivate for what fill writes. If that fails, its error is returned and the file stays as it was.
// A symbolic link is followed, and anything but a plain file is refused.
func StreamPrivate(path string, fill func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("cannot write %s: it is not a plain file", path)
	}
	if err := replace(path, 0o600, fill); err != nil {
		return err
	}
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

func replace(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if err := fill(pending); err != nil {
		return errors.Join(err, pending.Cleanup())
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return errors.Join(fmt.Errorf("cannot write %s: %w", path, err), pending.Cleanup())
	}
	return nil
}
