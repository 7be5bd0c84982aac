package listjoin

import (
	"bytes"
	"io"
	"strconv"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// FuzzJoin cuts a list into parts, in each encoding. Joined, they must decode as the whole list does, whatever text the items hold.
func FuzzJoin(f *testing.F) {
	for _, text := range []string{"", "plain", `"items":[`, "]}", "\nitems:\n- a\n\nkind: x", "\x12\x00", `\"`} {
		f.Add(text, uint8(5), uint8(2))
	}
	f.Fuzz(func(t *testing.T, text string, count, partSize uint8) {
		if !utf8.ValidString(text) {
			t.Skip("objects hold only UTF-8")
		}
		whole := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "7", Continue: text}}
		for i := range int(count%8) + 1 {
			whole.Items = append(whole.Items, corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}, Data: map[string]string{"items": text},
			})
		}
		for _, info := range scheme.Codecs.SupportedMediaTypes() {
			codec := scheme.Codecs.CodecForVersions(info.Serializer, info.Serializer, corev1.SchemeGroupVersion, corev1.SchemeGroupVersion)
			encoded, err := runtime.Encode(codec, whole)
			if err != nil {
				continue // YAML has no form for some characters
			}
			want, err := runtime.Decode(codec, encoded)
			if err != nil {
				continue
			}
			joined := join(t, For(info.MediaType), cut(t, codec, whole, int(partSize%4)+1))
			if got, err := runtime.Decode(codec, joined); err != nil || !equality.Semantic.DeepEqual(got, want) {
				t.Errorf("as %s the parts give %q, %v, and the whole is %q", info.MediaType, joined, err, encoded)
			}
		}
	})
}

func cut(t *testing.T, codec runtime.Codec, whole *corev1.ConfigMapList, size int) (parts [][]byte) {
	for from := 0; from < len(whole.Items); from += size {
		part := &corev1.ConfigMapList{
			ListMeta: metav1.ListMeta{Continue: "more"}, Items: whole.Items[from:min(from+size, len(whole.Items))],
		}
		if from+size >= len(whole.Items) {
			part.ListMeta = whole.ListMeta
		}
		encoded, err := runtime.Encode(codec, part)
		if err != nil {
			t.Fatal(err)
		}
		parts = append(parts, encoded)
	}
	return parts
}

func join(t *testing.T, joiner Joiner, parts [][]byte) []byte {
	if sized, ok := joiner.(Sized); ok {
		for _, part := range parts {
			sized.Measure(part)
		}
	}
	var joined bytes.Buffer
	for i, part := range parts {
		if err := joiner.Add(&joined, part, i == len(parts)-1); err != nil {
			t.Fatalf("the part %q gives %v", part, err)
		}
	}
	return joined.Bytes()
}

// FuzzNotAList feeds any bytes as a part. What has no place for items must be refused.
func FuzzNotAList(f *testing.F) {
	for _, part := range []string{"", "{", `{"kind":"Status"}`, `{"metadata":{}`, "kind: Status\n", "k8s\x00\x12\xff"} {
		f.Add([]byte(part))
	}
	f.Fuzz(func(t *testing.T, part []byte) {
		couldBeList := bytes.Contains(part, []byte("items")) || bytes.Contains(part, []byte("rows")) || bytes.Contains(part, []byte(`\u`))
		for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf} {
			if err := For(mediaType).Add(io.Discard, part, true); err == nil && !couldBeList && mediaType != runtime.ContentTypeProtobuf {
				t.Errorf("%q is taken for a list in %s", part, mediaType)
			}
		}
	})
}
