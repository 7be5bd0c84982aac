// Package files reads what people save, and writes what must survive a crash.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	temporary, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	_, err = temporary.Write(content)
	if err = errors.Join(err, temporary.Chmod(mode), temporary.Sync(), temporary.Close()); err == nil {
		err = os.Rename(temporary.Name(), path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot write %s: %w", path, err), os.Remove(temporary.Name()))
	}
	return nil
}
