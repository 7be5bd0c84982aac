package object

import (
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// FuzzStoredValue reads any bytes, as from a damaged disk. What it accepts must account for every byte.
func FuzzStoredValue(f *testing.F) {
	for _, seed := range []string{
		"", "\x01", "\x01\x01\x02v1\x00{}", "\x02\x02\x02v1\x01h\x03abcdata", "\x02\x01\x00\x00\x00", "\x01\x01\xffv1", "\x03\x01\x00\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		value, err := unmarshalValue(raw)
		if err != nil {
			return
		}
		again, err := value.marshal()
		if raw[0] == exportHeader && value.Export == "" { // which is written in the plain format
			header := len(raw) - len(value.Data)
			raw = append(append([]byte{plainHeader}, raw[1:header-1]...), value.Data...)
		}
		if err != nil || !bytes.Equal(again, raw) {
			t.Fatalf("%q was read as %+v, which is written as %q: %v", raw, value, again, err)
		}
	})
}

// FuzzHeader demands that any value is either refused or read back whole, and that a header which is cut short is noticed.
func FuzzHeader(f *testing.F) {
	f.Add("v1", "", "", []byte("{}"))
	f.Add("v1alpha2", "0123456789abcdef", "0123456789ab", []byte{})
	f.Add(strings.Repeat("v", 255), strings.Repeat("h", 256), "\x00", []byte{1})
	f.Fuzz(func(t *testing.T, version, hash, export string, data []byte) {
		header := Header{Encoding: JSON, Version: version, SchemaHash: hash, Export: export}
		raw, err := Value{header, data}.marshal()
		if tooLong := max(len(version), len(hash), len(export)) > math.MaxUint8; tooLong != (err != nil) {
			t.Fatalf("%+v gives %v", header, err)
		} else if tooLong {
			return
		}
		if back, err := unmarshalValue(raw); err != nil || back.Header != header || !bytes.Equal(back.Data, data) {
			t.Fatalf("%+v came back as %+v: %v", header, back, err)
		}
		for end := range len(raw) - len(data) {
			if cut, err := unmarshalValue(raw[:end]); err == nil {
				t.Fatalf("%d bytes of %q were read as %+v", end, raw, cut)
			}
		}
	})
}

// FuzzRef demands that an object's key names that object, and lies in no other workspace or namespace.
func FuzzRef(f *testing.F) {
	f.Add("", "tenant", "default", "a", "tenant1")
	f.Add("example.io", "system:admin", "", "system:a/b", "system")
	f.Add("a/b", "..", "%", "", "")
	f.Fuzz(func(t *testing.T, group, cluster, namespace, name, other string) {
		if group == coreSegment {
			return // no API has it
		}
		resource := Local(group, "things")
		ref := resource.Ref(logicalcluster.ID(cluster), namespace, name)
		key := ref.Key()
		if back := RefOf(key); back != ref {
			t.Fatalf("%#v became %q, and then %#v", ref, key, back)
		}
		if resource.In(logicalcluster.ID(other), "").Contains(key) != (other == cluster) ||
			resource.In(ref.Cluster, other).Contains(key) != (other == "" || other == namespace) ||
			BuiltIn(group, "things").All().Contains(key) {
			t.Fatalf("%q is confused with %q", key, other)
		}
	})
}
