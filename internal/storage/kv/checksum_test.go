package kv

import (
	"bytes"
	"testing"
)

func TestEveryChangedByteIsNoticed(t *testing.T) {
	const key = Key("o/core/configmaps/-/root/default/a")
	value := []byte("\x01\x01\x02v1\x00{}")
	stored := seal(key, value)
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

// FuzzEntry checks that a value survives storage, that one changed byte is noticed, and that any bytes can be passed on as they are.
func FuzzEntry(f *testing.F) {
	for _, value := range []string{"", "\xfd", "\xfe", "\xfe\xff", "\xfe\xff\x00\x00\x00\x00", "\x01\x01\x02v1\x00{}"} {
		f.Add("i/a", []byte(value), uint(len(value)), byte(1))
	}
	f.Fuzz(func(t *testing.T, name string, value []byte, position uint, flip byte) {
		key := Indexes.Key(name)
		if raw := ParseEntry(key, value); !bytes.Equal(raw.Stored(), value) {
			t.Errorf("the stored bytes %q would be backed up as %q", value, raw.Stored())
		}
		stored := seal(key, value)
		if entry := ParseEntry(key, stored); entry.Err() != nil || !bytes.Equal(entry.Value, value) {
			t.Fatalf("%q comes back as %q, %v", value, entry.Value, entry.Err())
		}
		if len(stored) == 0 || flip == 0 {
			return
		}
		stored[position%uint(len(stored))] ^= flip
		if entry := ParseEntry(key, stored); !IsDamage(entry.Err()) {
			t.Errorf("the damaged %q is read as %q", stored, entry.Value)
		}
	})
}
