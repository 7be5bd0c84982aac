package snapshot

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"compress/flate"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"iter"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
)

// A file is a zip archive, followed by the SHA-256 of that. Its parts have one object of JSON on each line.
const (
	format      = 1
	indexName   = "index.json"
	trailerMark = "\ncoppice-snapshot sha256:"
	trailerSize = int64(len(trailerMark) + 2*sha256.Size)
	// longestLine is far more than any object has, and longestIndex than any tree needs.
	longestLine, longestIndex = 16 << 20, 64 << 20
)

// Index says what a file holds. Fields may be added, but never changed.
type Index struct {
	Format int       `json:"format"`
	Taken  time.Time `json:"taken"`
	// Workspaces have the top one first.
	Workspaces []*Saved `json:"workspaces"`
	// LeftOut counts the children whose content it lacks.
	LeftOut int `json:"leftOut,omitempty"`
}

// Saved is one workspace of a file.
type Saved struct {
	snapshotv1alpha1.Header
	Parts []*Part `json:"parts"`
}

// Part is some objects of one resource.
type Part struct {
	Resource metav1.GroupResource `json:"resource"`
	Name     string               `json:"name"`
	Objects  int64                `json:"objects"`
}

// Objects counts those of all its workspaces.
func (i *Index) Objects() (objects int64) {
	for _, saved := range i.Workspaces {
		for _, part := range saved.Parts {
			objects += part.Objects
		}
	}
	return objects
}

// writer makes a file. That is whole only after close.
type writer struct {
	Index
	to       io.Writer
	buffered *bufio.Writer
	sum      hash.Hash
	archive  *zip.Writer

	current *Saved
	part    *Part
	entry   *bufio.Writer
}

func newWriter(to io.Writer) *writer {
	w := &writer{Index: Index{Format: format, Taken: time.Now().UTC().Truncate(time.Second)}, to: to, sum: sha256.New()}
	w.buffered, w.entry = bufio.NewWriterSize(io.MultiWriter(to, w.sum), 64<<10), bufio.NewWriterSize(nil, 64<<10)
	w.archive = zip.NewWriter(w.buffered)
	compressor, _ := flate.NewWriter(nil, flate.BestSpeed) // only an unknown level fails
	w.archive.RegisterCompressor(zip.Deflate, func(out io.Writer) (io.WriteCloser, error) {
		compressor.Reset(out)
		return compressor, nil
	})
	return w
}

func (w *writer) begin(name string) error {
	if err := w.entry.Flush(); err != nil {
		return err
	}
	entry, err := w.archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: w.Taken})
	w.entry.Reset(entry)
	return err
}

func (w *writer) add(saved *Saved, resource metav1.GroupResource, text []byte) error {
	if saved != w.current || resource != w.part.Resource {
		w.current, w.part = saved, &Part{Resource: resource,
			Name: fmt.Sprintf("%s/%d-%s.jsonl", saved.ID, len(saved.Parts), resource.String())}
		saved.Parts = append(saved.Parts, w.part)
		if err := w.begin(w.part.Name); err != nil {
			return err
		}
	}
	w.part.Objects++
	_, err := w.entry.Write(text)
	return cmp.Or(err, w.entry.WriteByte('\n'))
}

func (w *writer) close() error {
	if err := w.begin(indexName); err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(w.entry).Encode(w.Index), w.entry.Flush(), w.archive.Close(), w.buffered.Flush()); err != nil {
		return err
	}
	_, err := fmt.Fprintf(w.to, "%s%x", trailerMark, w.sum.Sum(nil))
	return err
}

// File is a snapshot that has been found whole.
type File struct {
	Index
	archive *zip.Reader
}

// Open reads all of a file once, and refuses one that has been cut or altered.
func Open(file *os.File) (*File, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a plain file")
	}
	return Read(file, info.Size())
}

// Read is Open for a snapshot of that length which is no file.
func Read(file io.ReaderAt, length int64) (_ *File, err error) {
	size, trailer := length-trailerSize, make([]byte, trailerSize)
	if size > 0 {
		if _, err := file.ReadAt(trailer, size); err != nil {
			return nil, err
		}
	}
	promised, marked := bytes.CutPrefix(trailer, []byte(trailerMark))
	if !marked {
		return nil, errors.New("it is no file of coppice snapshot, or its end has been cut off or changed")
	}
	sum := sha256.New()
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, size)); err != nil {
		return nil, err
	} else if hex.EncodeToString(sum.Sum(nil)) != string(promised) {
		return nil, errors.New("it has been altered or damaged: its checksum is wrong")
	}
	f := &File{}
	if f.archive, err = zip.NewReader(file, size); err != nil {
		return nil, err
	}
	return f, f.readIndex()
}

func (f *File) readIndex() error {
	index, err := f.archive.Open(indexName)
	if err == nil {
		err = json.NewDecoder(io.LimitReader(index, longestIndex)).Decode(&f.Index)
	}
	switch {
	case err != nil:
		return fmt.Errorf("its index cannot be read: %w", err)
	case f.Format != format:
		return fmt.Errorf("it has the format %d, and this release reads %d: use the release that wrote it", f.Format, format)
	case len(f.Workspaces) == 0 || slices.ContainsFunc(f.Workspaces,
		func(s *Saved) bool { return s == nil || slices.Contains(s.Parts, nil) }):
		return errors.New("its index lacks a workspace or a part")
	}
	return nil
}

// objects yields those of one resource. Each is valid until the next.
func (f *File) objects(saved *Saved, resource metav1.GroupResource) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for _, part := range saved.Parts {
			if part.Resource != resource {
				continue
			}
			entry, err := f.archive.Open(part.Name)
			if err == nil {
				lines := scanLines(entry)
				for lines.Scan() {
					if !yield(lines.Bytes(), nil) {
						return
					}
				}
				err = cmp.Or(lines.Err(), entry.Close())
			}
			if err != nil {
				yield(nil, fmt.Errorf("cannot read %.200q in the snapshot: %w", part.Name, err))
				return
			}
		}
	}
}

func scanLines(from io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, longestLine)
	return lines
}

// resources returns each once, in the file's order.
func (s *Saved) resources() (all []metav1.GroupResource) {
	for _, part := range s.Parts {
		if !slices.Contains(all, part.Resource) {
			all = append(all, part.Resource)
		}
	}
	return all
}

// decodeAll is for the few objects that say how a workspace is set up.
func decodeAll[T any](f *File, saved *Saved, resource metav1.GroupResource) (all []*T, _ error) {
	for text, err := range f.objects(saved, resource) {
		one := new(T)
		if err == nil {
			err = utiljson.Unmarshal(text, one)
		}
		if err != nil {
			return nil, fmt.Errorf("the %s of %s: %w", resource.String(), saved.Path, err)
		}
		all = append(all, one)
	}
	return all, nil
}

// Temporary returns what fill writes, from a file that has no name and so cannot be left behind.
func Temporary(fill func(io.Writer) error) (_ *File, release func(), _ error) {
	file, err := os.CreateTemp("", "coppice-snapshot-")
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = file.Close() } // nothing of it is kept
	var opened *File
	if err = os.Remove(file.Name()); err == nil {
		err = fill(file)
	}
	if err == nil {
		opened, err = Open(file)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return opened, release, nil
}
