package backup

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var sample = []kv.Entry{
	{Key: "i/a", Value: []byte{}}, {Key: "m/format", Value: []byte("1")}, {
		Key: "o/core/secrets/-/root/default/a", Value: bytes.Repeat([]byte("\x01\x00\xff\r\n"), 40),
	},
}

// encode writes a backup, which breaks off after the entries if there is a failure.
func encode(entries []kv.Entry, failure error) ([]byte, error) {
	var file bytes.Buffer
	err := Write(&file, kv.Dump{Revision: 7, Keys: int64(len(entries)), Entries: func(yield func(*kv.Entry, error) bool) {
		for i := range entries {
			if !yield(&entries[i], nil) {
				return
			}
		}
		if failure != nil {
			yield(nil, failure)
		}
	}})
	return file.Bytes(), err
}

func decode(file []byte) (entries []kv.Entry, _ error) {
	dump, err := Read(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	for entry, err := range dump.Entries {
		if err != nil {
			return nil, err
		}
		entries = append(entries, *entry)
	}
	return entries, nil
}

func sampleFile(t testing.TB) []byte {
	file, err := encode(sample, nil)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

const firstLine = signature + version + "\n"

// unpack returns what a file has compressed, and pack is its inverse.
func unpack(t testing.TB, file []byte) []byte {
	compressed, err := gzip.NewReader(bytes.NewReader(file[len(firstLine):]))
	if err != nil {
		t.Fatal(err)
	}
	fields, err := io.ReadAll(compressed)
	if err != nil {
		t.Fatal(err)
	}
	return fields
}

func pack(t testing.TB, fields []byte) []byte {
	file := bytes.NewBufferString(firstLine)
	compressed, errLevel := gzip.NewWriterLevel(file, gzip.NoCompression)
	_, err := compressed.Write(fields)
	if err := errors.Join(errLevel, err, compressed.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestEveryTruncationIsRefused(t *testing.T) {
	file := sampleFile(t)
	if got, err := decode(file); err != nil || !reflect.DeepEqual(got, sample) {
		t.Fatalf("the whole file gives %v, %v", got, err)
	}
	for length := range file {
		if _, err := decode(file[:length]); !errors.Is(err, ErrTruncated) {
			t.Errorf("%d of %d bytes give %v", length, len(file), err)
		}
	}
}

func TestNoChangedByteChangesTheContent(t *testing.T) {
	for name, form := range map[string]struct {
		bytes []byte
		file  func([]byte) []byte
	}{
		"of the file":           {sampleFile(t), bytes.Clone},
		"below the compression": {unpack(t, sampleFile(t)), func(fields []byte) []byte { return pack(t, fields) }},
	} {
		for i := range form.bytes {
			for _, bits := range []byte{0x01, 0x80} {
				changed := bytes.Clone(form.bytes)
				changed[i] ^= bits
				if got, err := decode(form.file(changed)); err == nil && !reflect.DeepEqual(got, sample) {
					t.Errorf("with byte %d %s changed, it holds %v", i, name, got)
				}
			}
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	file := sampleFile(t)
	unordered, _ := encode([]kv.Entry{sample[1], sample[0]}, nil)
	unfinished, errRead := encode(sample, errors.New("etcd has gone"))
	oversized, errSize := encode([]kv.Entry{{Key: "a", Value: make([]byte, maxValueBytes+1)}}, nil)
	if errRead == nil || errSize == nil {
		t.Errorf("writing ends with %v and %v", errRead, errSize)
	}
	for want, bad := range map[string][]byte{
		"not a file from coppice backup": []byte("apiVersion: v1\nkind: Config\n"),
		"run a newer release":            bytes.Replace(file, []byte(" 1\n"), []byte(" 2\n"), 1),
		"copied as text":                 bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")),
		"something follows its end":      append(bytes.Clone(file), file...),
		"out of order":                   unordered,
		"etcd has gone":                  unfinished,
		"none that Coppice can have":     oversized,
		"a field is longer":              pack(t, []byte("\x02{}\x01a\xff\xff\xff\xff\x0f")),
		"its revision is":                pack(t, []byte("\x0f"+`{"revision":-1}`)),
	} {
		if _, err := decode(bad); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzRead takes its input both as a file and as what one has compressed, which mutation would never get right.
func FuzzRead(f *testing.F) {
	file := sampleFile(f)
	for _, seed := range [][]byte{
		file, file[:len(file)/2], unpack(f, file), []byte(firstLine), []byte("\x02{}\x00\x02{}"), []byte("\xff\xff\xff\xff\xff\xff"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, file := range [][]byte{input, pack(t, input)} {
			entries, err := decode(file)
			if err != nil {
				continue
			}
			written, errWrite := encode(entries, nil)
			again, errRead := decode(written)
			if errWrite != nil || errRead != nil || !reflect.DeepEqual(entries, again) {
				t.Errorf("%v was accepted, but comes back as %v: %v, %v", entries, again, errWrite, errRead)
			}
		}
	})
}
