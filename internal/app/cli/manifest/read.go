package manifest

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Reader finds manifests as kubectl's -f does.
type Reader struct {
	// Stdin is read for the name "-".
	Stdin io.Reader
	// Recursive also reads the directories inside a directory.
	Recursive bool
	// Note is told of what is skipped.
	Note func(format string, args ...any)
}

// Read returns the objects in the named files and directories, in order. Lists are unpacked.
func (r Reader) Read(names ...string) ([]*Object, error) {
	var all []*Object
	for _, name := range names {
		objects, err := r.read(name)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

func (r Reader) read(name string) ([]*Object, error) {
	if name == "-" {
		raw, err := io.ReadAll(r.Stdin)
		if err != nil {
			return nil, fmt.Errorf("stdin: %w", err)
		}
		return Parse("stdin", raw)
	}
	if strings.HasPrefix(name, "https://") || strings.HasPrefix(name, "http://") {
		return nil, fmt.Errorf("%s is a URL: download it, or pipe it to -f -", name)
	}
	info, err := os.Stat(name)
	if os.IsNotExist(err) {
		return nil, fmt.Errorf("%s does not exist: give a file, a directory, or - for stdin", name)
	} else if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return r.readDirectory(name)
	}
	raw, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return Parse(name, raw)
}

func (r Reader) readDirectory(directory string) ([]*Object, error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	var all []*Object
	for _, entry := range entries {
		objects, err := r.readEntry(filepath.Join(directory, entry.Name()), entry)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

func (r Reader) readEntry(path string, entry fs.DirEntry) ([]*Object, error) {
	switch {
	case strings.HasPrefix(entry.Name(), "."): // editors' and file managers' litter
		return nil, nil
	case entry.IsDir() && r.Recursive:
		return r.readDirectory(path)
	case entry.IsDir():
		r.Note("Skipped the directory %s, which --recursive would read.", path)
		return nil, nil
	case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
		return nil, nil
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	documents, err := parseDocuments(path, raw)
	if err != nil {
		return nil, err
	}
	// Among several documents, one that is no object may be the rest of an object that a stray --- has cut.
	if len(documents) == 1 && !documents[0].resemblesManifest() {
		r.Note("Skipped %s, which holds no Kubernetes object.", path)
		return nil, nil
	}
	return unpack(documents)
}
