package object

import (
	"encoding/json"
	"testing"
)

// FuzzFindMember holds the scanner of stored JSON to the library's decoder. Bytes that are no JSON must not lead it out of the data.
func FuzzFindMember(f *testing.F) {
	for _, data := range []string{
		`{"metadata":{"name":"a"}}`, `{"a":"\\\\","metadata":[1,{"b":"}"}],"z":1}`, `{"a":{"metadata":1}}`, `{}`, `{"metadata"`, `{"a":"\`,
	} {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if at, _ := findMember(data, 0, "metadata"); at >= len(data) {
			t.Fatalf("the offset %d is beyond %q", at, data)
		}
		var members map[string]json.RawMessage
		if json.Unmarshal(data, &members) != nil || members == nil {
			return
		}
		compact, err := json.Marshal(members)
		if err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(compact, &members); err != nil {
			t.Fatal(err)
		}
		want, has := members["metadata"]
		at, found := findMember(compact, 0, "metadata")
		if found != has || found && string(compact[at:skipValue(compact, at)]) != string(want) {
			t.Errorf("in %s the scanner gives the offset %d, %t", compact, at, found)
		}
	})
}
