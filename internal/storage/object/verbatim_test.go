package object

import (
	"testing"
)

type sendsAll struct{ Codec }

func (sendsAll) Verbatim(Header) bool { return true }

func TestVerbatimAddsWhatIsNeverStored(t *testing.T) {
	const cluster, version = `"kcp.io/cluster":"root"`, `"resourceVersion":"7"`
	for data, want := range map[string]string{
		`{"metadata":{}}`:                       `{"metadata":{"annotations":{` + cluster + `},` + version + `}}`,
		`{"metadata":{"uid":"u"}}`:              `{"metadata":{"annotations":{` + cluster + `},` + version + `,"uid":"u"}}`,
		`{"metadata":{"annotations":{"a":""}}}`: `{"metadata":{"annotations":{"a":"",` + cluster + `},` + version + `}}`,
		`{"a":{"metadata":"}\""},"metadata":{"annotations":{"z":""},"name":"n"},"z":1}`: `{"a":{"metadata":"}\""},` +
			`"metadata":{"annotations":{` +
			cluster + `,"z":""},"name":"n",` + version + `},"z":1}`,
		// These must be decoded.
		`{"metadata":{"annotations":{"kcp.io/cluster":"other"}}}`: "",
		`{"metadata":{"resourceVersion":"1"}}`:                    "",
		`{"metadata":{"annotations":null}}`:                       "",
		`{"metadata":{"name":"n`:                                  "",
		`{}`:                                                      "",
	} {
		stored := &Stored{Ref: Ref{Cluster: "root"}, Value: Value{Header{Complete: true}, []byte(data)}}
		got := ""
		if v := asVerbatim(Annotated(sendsAll{}), stored); v != nil {
			got = string(v.appendJSON(nil, 7))
		}
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", data, got, want)
		}
	}
}

func TestAnArrayIsSkippedWhateverBracketsItHolds(t *testing.T) {
	for _, value := range []string{
		`[]`, `[{"a":1},{"b":2}]`, `[[1],"name"]`, `[{"a":[1],"name":2}]`, `["],","name"]`, `["],\"name"]`, `["]","a"]`, `["[",{"a":"]"}]`,
	} {
		for _, rest := range []string{`,"name":[1],"other":2}`, `,"":[],"a":1}`, `}`, `},"name":[],"a":1}`} {
			if got := skipValue([]byte(value+rest), 0); got != len(value) {
				t.Errorf("the first value of %s ends at %d, want %d", value+rest, got, len(value))
			}
		}
	}
}
