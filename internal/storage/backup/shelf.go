package backup

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// timeLayout sorts as text.
const timeLayout, extension = "20060102T150405Z", ".backup"

// Shelf is a directory with the last few backups of one shard. It touches no other file there.
type Shelf struct {
	Directory string
	// Name starts the name of each file. No other shard or installation may have it.
	Name string
	Keep int
	// Spare returns how many bytes the disk can give to backups, which may be negative.
	Spare func() (int64, error)
}

// timeOf reports whether a file is one of the shelf's.
func (s Shelf) timeOf(file string) (taken time.Time, ours bool) {
	rest, named := strings.CutPrefix(file, s.Name+"-")
	taken, err := time.Parse(timeLayout+extension, rest)
	return taken, named && err == nil
}

// list returns names, oldest first. The unfinished ones are what a crash has left.
func (s Shelf) list() (whole, unfinished []string, _ error) {
	entries, err := os.ReadDir(s.Directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	for _, entry := range entries {
		temporary, hidden := strings.CutPrefix(strings.TrimRight(entry.Name(), "0123456789"), ".")
		if _, ours := s.timeOf(entry.Name()); ours {
			whole = append(whole, entry.Name())
		} else if _, ours := s.timeOf(temporary); ours && hidden {
			unfinished = append(unfinished, entry.Name())
		}
	}
	return whole, unfinished, err
}

// Newest returns when that backup was taken, or zero if there is none.
func (s Shelf) Newest() (time.Time, error) {
	whole, _, err := s.list()
	if len(whole) == 0 {
		return time.Time{}, err
	}
	taken, _ := s.timeOf(whole[len(whole)-1])
	return taken, err
}

// Add saves what fill writes, and then removes the backups that are too many. It returns a path once the file is whole.
// If the disk has no room, the oldest backups make some, but never the newest.
func (s Shelf) Add(taken time.Time, fill func(io.Writer) error) (path string, _ error) {
	older, unfinished, err := s.list()
	if err = cmp.Or(err, s.remove(unfinished), os.MkdirAll(s.Directory, 0o700)); err != nil {
		return "", err
	}
	name := s.Name + "-" + taken.UTC().Format(timeLayout) + extension
	out := &sparingWriter{shelf: s, older: slices.DeleteFunc(older, func(other string) bool { return other == name })}
	path = filepath.Join(s.Directory, name)
	err = fileutil.StreamPrivate(path, func(to io.Writer) error {
		out.to = to
		return fill(out)
	})
	if err != nil {
		return "", err
	}
	return path, s.remove(out.older[:max(0, len(out.older)+1-s.Keep)])
}

func (s Shelf) remove(names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(s.Directory, name)))
	}
	return err
}

var errNoRoom = errors.New("the disk has no room for it")

// sparingWriter looks at the disk before each write.
type sparingWriter struct {
	to    io.Writer
	shelf Shelf
	older []string
}

func (w *sparingWriter) Write(data []byte) (int, error) {
	for {
		switch spare, err := w.shelf.Spare(); {
		case err != nil:
			return 0, err
		case spare >= int64(len(data)):
			return w.to.Write(data)
		case len(w.older) <= 1:
			return 0, errNoRoom
		}
		klog.InfoS("Removing a backup early, to make room on the disk", "file", w.older[0])
		if err := w.shelf.remove(w.older[:1]); err != nil {
			return 0, err
		}
		w.older = w.older[1:]
	}
}
