package kv

import (
	"bytes"
	"testing"
)

func TestEveryChangedByteIsNoticed(t *testing.T) {
	const key = Key("o/core/configmaps/-/root/default/a")
	value := []byte("\x01\x01\x02v1\x00{}")
	stored := newEntry(key, value).Stored()
	if entry := ParseEntry(key, stored); entry.Err() != nil || !bytes.Equal(entry.Value, value) {
		t.Fatalf("the value comes back as %q, %v", entry.Value, entry.Err())
	}
	wantDamage := func(key Key, stored []byte) {
		t.Helper()
		if entry := ParseEntry(key, stored); !IsDamage(entry.Err()) || entry.Value != nil || !bytes.Equal(entry.Stored(), stored) {
			t.Errorf("%s = %q is read as %q", key, stored, entry.Value)
		}
	}
	for i := range stored {
		for flip := 1; flip < 256; flip++ {
			changed := bytes.Clone(stored)
			changed[i] ^= byte(flip)
			wantDamage(key, changed)
		}
		if i >= 2 {
			wantDamage(key, stored[:i])
		}
	}
	wantDamage(key+"b", stored)

	if old := ParseEntry(key, value); old.HasChecksum() || old.Err() != nil || !bytes.Equal(old.Value, value) {
		t.Errorf("a value of format 1 is read as %q, %v", old.Value, old.Err())
	}
}
