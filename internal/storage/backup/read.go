package backup

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var (
	// ErrNotBackup refuses any other kind of file.
	ErrNotBackup = errors.New("this is not a file from coppice backup")
	// ErrTruncated refuses a backup that lacks its end.
	ErrTruncated = errors.New("the backup is truncated")
	// ErrDamaged refuses a backup that is not as it was written.
	ErrDamaged = errors.New("the backup is damaged")
)

// maxRevision leaves room for any number of restores.
const maxRevision = 1 << 60

// Read reads the start of a backup. The dump's Entries can be read once, and
// prove whole only at their end: nothing may rely on one before that.
func Read(from io.Reader) (kv.Dump, error) {
	file := bufio.NewReaderSize(from, 64<<10)
	if err := readSignature(file); err != nil {
		return kv.Dump{}, err
	}
	compressed, err := gzip.NewReader(file)
	if err != nil {
		return kv.Dump{}, explain(err)
	}
	compressed.Multistream(false)
	r := &reader{file: file, fields: bufio.NewReader(compressed), sum: sha256.New()}
	var start header
	if err := r.note(&start); err != nil {
		return kv.Dump{}, err
	}
	if start.Revision < 0 || start.Revision > maxRevision {
		return kv.Dump{}, fmt.Errorf("%w: its revision is %d", ErrDamaged, start.Revision)
	}
	return kv.Dump{Revision: start.Revision, Keys: start.Keys, Taken: start.Taken,
		Keyring: start.Keyring, Entries: func(yield func(*kv.Entry, error) bool) {
			for {
				entry, err := r.next()
				if (entry == nil && err == nil) || !yield(entry, err) || err != nil {
					return
				}
			}
		}}, nil
}

func readSignature(file *bufio.Reader) error {
	const longest = len(signature) + 8
	start, err := file.Peek(longest)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	line, _, whole := strings.Cut(string(start), "\n")
	switch found, signed := strings.CutPrefix(line, signature); {
	case !whole && strings.HasPrefix(signature+version, line): //nolint:gocritic // The file is the shorter one.
		return ErrTruncated
	case !signed || !whole:
		return ErrNotBackup
	case found == version+"\r":
		return fmt.Errorf("%w: it has been copied as text, which has changed its line endings", ErrDamaged)
	case found != version:
		return fmt.Errorf("the backup has version %q, but this Coppice reads only %s: run a newer release", found, version)
	}
	_, err = file.Discard(len(line) + 1)
	return err
}

// explain tells what is wrong with the file from a failure to get at it.
func explain(err error) error {
	switch _, corrupt := errors.AsType[flate.CorruptInputError](err); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return ErrTruncated
	case corrupt, errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader):
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

type reader struct {
	file, fields *bufio.Reader
	sum          hash.Hash
	keys         int64
	previous     kv.Key
}

func (r *reader) field(limit uint64) ([]byte, error) {
	start, err := r.fields.Peek(binary.MaxVarintLen32) // the trailer is longer, and comes last
	if err != nil {
		return nil, explain(err)
	}
	length, n := binary.Uvarint(start)
	if n <= 0 || length > limit {
		return nil, fmt.Errorf("%w: a field is longer than %d bytes", ErrDamaged, limit)
	}
	field := make([]byte, n+int(length))
	if _, err := io.ReadFull(r.fields, field); err != nil {
		return nil, explain(err)
	}
	r.sum.Write(field)
	return field[n:], nil
}

func (r *reader) note(into any) error {
	text, err := r.field(maxNoteBytes)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

// next returns nil after the last entry of a whole backup.
func (r *reader) next() (*kv.Entry, error) {
	key, err := r.field(kv.MaxKeyBytes)
	switch {
	case err != nil:
		return nil, err
	case len(key) == 0:
		return nil, r.finish()
	case kv.Key(key) <= r.previous:
		return nil, fmt.Errorf("%w: its keys are out of order", ErrDamaged)
	}
	value, err := r.field(maxValueBytes)
	if err != nil {
		return nil, err
	}
	r.previous = kv.Key(key)
	r.keys++
	return new(kv.ParseEntry(r.previous, value)), nil
}

func (r *reader) finish() error {
	sum := hex.EncodeToString(r.sum.Sum(nil))
	var end trailer
	if err := r.note(&end); err != nil {
		return err
	}
	for _, rest := range []*bufio.Reader{r.fields, r.file} {
		if _, err := rest.ReadByte(); err == nil {
			return fmt.Errorf("%w: something follows its end", ErrDamaged)
		} else if err != io.EOF {
			return explain(err)
		}
	}
	switch {
	case end.SHA256 != sum || end.Keys != r.keys:
		return fmt.Errorf("%w: its content does not match its checksum", ErrDamaged)
	case end.Failure != "":
		return fmt.Errorf("the server could not finish the backup: %q", end.Failure)
	}
	return nil
}
