package backup

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

// shelfOf returns one on a disk that has room for that many bytes.
func shelfOf(t *testing.T, keep int, room int64) Shelf {
	directory := t.TempDir()
	return Shelf{Directory: directory, Name: "a", Keep: keep, Spare: func() (int64, error) {
		entries, err := os.ReadDir(directory)
		spare := room
		for _, entry := range entries {
			info, err := entry.Info()
			if err != nil {
				return 0, err
			}
			spare -= info.Size()
		}
		return spare, err
	}}
}

func addAt(s Shelf, hour, size int) error {
	_, err := s.Add(noon.Add(time.Duration(hour)*time.Hour), func(to io.Writer) error {
		_, err := to.Write(make([]byte, size))
		return err
	})
	return err
}

func wantFiles(t *testing.T, s Shelf, want ...string) {
	t.Helper()
	got, err := fs.Glob(os.DirFS(s.Directory), "*")
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("the directory has %q, want %q: %v", got, want, err)
	}
}

func TestAShelfKeepsItsLastBackupsAndOthersFiles(t *testing.T) {
	s := shelfOf(t, 2, 100)
	for _, name := range []string{".a-20200101T000000Z.backup123", "a-b-20200101T000000Z.backup", "a-mine.backup"} {
		if err := os.WriteFile(filepath.Join(s.Directory, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(addAt(s, 0, 1), addAt(s, 1, 1), addAt(s, 2, 1), addAt(s, 2, 1)); err != nil {
		t.Fatal(err)
	}
	wantFiles(t, s, "a-20300102T130000Z.backup", "a-20300102T140000Z.backup", "a-b-20200101T000000Z.backup", "a-mine.backup")
	if newest, err := s.Newest(); err != nil || !newest.Equal(noon.Add(2*time.Hour)) {
		t.Errorf("the newest is of %v: %v", newest, err)
	}
}

func TestAFullDiskCostsOldBackupsButNeverTheNewest(t *testing.T) {
	s := shelfOf(t, 4, 25)
	if err := errors.Join(addAt(s, 0, 10), addAt(s, 1, 10), addAt(s, 2, 10)); err != nil {
		t.Fatal(err)
	}
	wantFiles(t, s, "a-20300102T130000Z.backup", "a-20300102T140000Z.backup")
	if err := addAt(s, 3, 16); !errors.Is(err, errNoRoom) {
		t.Errorf("a backup that does not fit gives %v", err)
	}
	wantFiles(t, s, "a-20300102T140000Z.backup")
}

func TestAFailedBackupReplacesNone(t *testing.T) {
	s, broken := shelfOf(t, 1, 100), errors.New("broken")
	if err := addAt(s, 0, 1); err != nil {
		t.Fatal(err)
	}
	if path, err := s.Add(noon.Add(time.Hour), func(io.Writer) error { return broken }); path != "" || !errors.Is(err, broken) {
		t.Errorf("got %q, %v", path, err)
	}
	wantFiles(t, s, "a-20300102T120000Z.backup")
}
