package fileutil

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText returns a file as UTF-8 with plain newlines, whichever byte order
// mark and line endings an editor gave it.
func ReadText(path string) ([]byte, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := Text(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// Files that were joined end to end have their byte order marks at the start of a line.
var plainLines = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n")

// Text is ReadText for bytes from elsewhere.
func Text(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return []byte(plainLines.Replace(string(text))), err
}

// CheckText names the first line that is in an encoding which Text does not read.
func CheckText(text []byte) error {
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return fmt.Errorf("line %d: this is not UTF-8, nor UTF-16 with a byte order mark: save the file as UTF-8", number)
		}
	}
	return nil
}

// SavedLike is the inverse of Text: it gives text the encoding and the line endings of the original.
func SavedLike(original, text []byte) ([]byte, error) {
	saved := encoding.Nop
	switch {
	case bytes.HasPrefix(original, []byte("\ufeff")):
		saved = unicode.UTF8BOM
	case bytes.HasPrefix(original, []byte("\xff\xfe")):
		saved = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(original, []byte("\xfe\xff")):
		saved = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	decoded, err := saved.NewDecoder().Bytes(original)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(decoded, []byte("\r\n")) {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	return saved.NewEncoder().Bytes(text)
}
