package backup

import (
	"bufio"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Path is the URL at which a shard serves its backup.
const Path = "/backup"

// ShardParameter in the query of Path has the root shard serve the backup of the named shard.
const ShardParameter = "shard"

// A file starts with a line of the signature and the version of its layout.
const (
	signature = "coppice backup "
	version   = "1"
)

// The longest fields. A reader allocates no more for one, whatever its length says.
const (
	maxNoteBytes  = 64 << 10
	maxValueBytes = 2 << 20
)

// header and trailer are stored as JSON: fields may be added, but never changed.
type header struct {
	Revision int64 `json:"revision"`
	// Keys is an estimate, for showing progress.
	Keys    int64     `json:"keys"`
	Taken   time.Time `json:"taken,omitzero"`
	Keyring string    `json:"keyring,omitempty"`
}

type trailer struct {
	Keys int64 `json:"keys"`
	// SHA256 covers all fields before the trailer, with their lengths.
	SHA256 string `json:"sha256"`
	// Failure says why the server could not finish, when its status had long been sent.
	Failure string `json:"failure,omitempty"`
}

// Write writes a dump. If that cannot be read to its end, the file says why, and no reader accepts it.
func Write(to io.Writer, dump kv.Dump) error {
	buffered := bufio.NewWriterSize(to, 64<<10)
	_, _ = buffered.WriteString(signature + version + "\n") // Flush reports it
	compressed, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err != nil {
		return err
	}
	sum := sha256.New()
	w := &fieldWriter{to: io.MultiWriter(sum, compressed)}
	w.note(header{dump.Revision, dump.Keys, dump.Taken.UTC().Truncate(time.Second), dump.Keyring})
	var end trailer
	var failure error
	for entry, err := range dump.Entries {
		failure = err
		if err == nil && (entry.Key == "" || len(entry.Key) > kv.MaxKeyBytes || len(entry.Value) > maxValueBytes) {
			failure = fmt.Errorf("the key %.200q, with a value of %d bytes, is none that Coppice can have written",
				entry.Key, len(entry.Value))
		}
		if failure != nil {
			end.Failure = fmt.Sprintf("%.2000s", failure)
			break
		}
		w.field([]byte(entry.Key))
		w.field(entry.Stored())
		if w.err != nil {
			return w.err
		}
		end.Keys++
	}
	w.field(nil)
	end.SHA256 = hex.EncodeToString(sum.Sum(nil))
	w.note(end)
	return errors.Join(failure, w.err, compressed.Close(), buffered.Flush())
}

// fieldWriter writes nothing after its first error.
type fieldWriter struct {
	to  io.Writer
	err error
}

func (w *fieldWriter) field(content []byte) {
	for _, part := range [][]byte{binary.AppendUvarint(nil, uint64(len(content))), content} {
		if w.err == nil {
			_, w.err = w.to.Write(part)
		}
	}
}

func (w *fieldWriter) note(value any) {
	encoded, err := json.Marshal(value)
	w.err = errors.Join(w.err, err)
	w.field(encoded)
}
