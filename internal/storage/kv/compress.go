package kv

import (
	"strings"

	"github.com/klauspost/compress/s2"
)

// compressedMarker starts a value that is an S2 block, made with the dictionary. It lies inside the checksum.
const compressedMarker = 0xFD

// mostCompressed bounds the values that are worth compressing: a dictionary helps only small ones.
const mostCompressed = 8 << 10

var dictionary = s2.MakeDict([]byte(dictionaryText), nil)

// compress returns the value itself unless it is a pack or an object of a group below kcp.io.
// Each workspace has several of those, and they are nearly the same in all.
func compress(key Key, value []byte) []byte {
	ambiguous := value[0] == compressedMarker
	group, _, _ := strings.Cut(strings.TrimPrefix(string(key), string(Objects)), "/")
	if !ambiguous && (len(value) > mostCompressed || (!Packs.Contains(key) && !strings.HasSuffix(group, ".kcp.io"))) {
		return value
	}
	block := make([]byte, 1+s2.MaxEncodedLen(len(value)))
	block[0] = compressedMarker
	// The encoder keeps 64 KiB on the stack. Enlarging a request's deep stack for that takes several times as long as the encoding.
	encoded := make(chan int, 1)
	go func() { encoded <- len(dictionary.Encode(block[1:], value)) }()
	length := 1 + <-encoded
	if !ambiguous && length >= len(value) {
		return value
	}
	return block[:length]
}

// decompress is the inverse of compress. It returns nil for what that cannot have made.
func decompress(value []byte) []byte {
	if value[0] != compressedMarker {
		return value
	}
	if length, err := s2.DecodedLen(value[1:]); err != nil || length == 0 || length > maxTxBytes {
		return nil
	}
	plain, _ := dictionary.Decode(nil, value[1:]) // nil after an error
	return plain
}

// Size is about what the record takes in memory once its value has been read.
func (r Record) Size() int64 {
	size := len(r.Key) + len(r.Value)
	if len(r.Value) > checksumEnd && r.Value[0] == firstMarker && r.Value[checksumEnd] == compressedMarker {
		length, _ := s2.DecodedLen(r.Value[checksumEnd+1:]) // zero after an error
		size += length
	}
	return int64(size)
}
