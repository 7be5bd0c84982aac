package kv

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"k8s.io/klog/v2"
)

// A value is stored after two marker bytes and a checksum. Either byte is enough to tell it from a value
// of format 1, which has neither in that place. So one changed byte cannot make a value pass for such a one.
const (
	firstMarker, secondMarker = 0xFE, 0xFF
	checksumEnd               = 2 + crc32.Size
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the key too, since etcd keeps that in the same record.
func checksum(key Key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, value)
}

// seal returns a value as it is stored. An empty one needs no checksum, and every release must be able to read the format.
func seal(key Key, value []byte) []byte {
	if len(value) == 0 || key == FormatKey {
		return value
	}
	return withChecksum(key, compress(key, value))
}

func withChecksum(key Key, value []byte) []byte {
	stored := append(make([]byte, 0, checksumEnd+len(value)), firstMarker, secondMarker)
	return append(binary.BigEndian.AppendUint32(stored, checksum(key, value)), value...)
}

// ParseEntry is the inverse of Entry.Stored.
func ParseEntry(key Key, stored []byte) Entry {
	if len(stored) < 2 || (stored[0] != firstMarker && stored[1] != secondMarker) {
		return Entry{Key: key, Value: stored}
	}
	entry := Entry{Key: key, stored: stored, checked: true}
	if len(stored) > checksumEnd && stored[0] == firstMarker && stored[1] == secondMarker &&
		binary.BigEndian.Uint32(stored[2:]) == checksum(key, stored[checksumEnd:]) {
		entry.Value = decompress(stored[checksumEnd:])
	}
	return entry
}

// Stored returns the value of an entry that has been read as it lies in etcd, damaged or not.
func (e *Entry) Stored() []byte {
	if e.stored != nil {
		return e.stored
	}
	return e.Value
}

// HasChecksum is false for a value that has not been written since format 1.
func (e *Entry) HasChecksum() bool { return e.checked }

// Err returns a *DamageError if the value does not match its checksum. Value is then nil. The entry may be nil.
func (e *Entry) Err() error {
	if e != nil && e.HasChecksum() && e.Value == nil {
		return &DamageError{Key: e.Key}
	}
	return nil
}

// DamageError is a value that is not as it was written. Its text leaves out the key, which may be another tenant's.
type DamageError struct{ Key Key }

func (*DamageError) Error() string { return "a stored value is damaged; the server's log names it" }

// IsDamage reports whether err is a *DamageError.
func IsDamage(err error) bool {
	_, damaged := errors.AsType[*DamageError](err)
	return damaged
}

// ReportDamage lets operators know of a value. It does nothing on a store that is only being inspected, which may be nil.
func (db *DB) ReportDamage(key Key) {
	if db != nil && db.broadcaster != nil {
		db.damagedReads.Add(1)
		klog.ErrorS(nil, "A stored value is damaged; run coppice check", "key", key)
	}
}
