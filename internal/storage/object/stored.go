package object

import (
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Stored is an object as it lies in the store, decrypted but not decoded. Its
// metadata can be read and changed with no schema and no conversion webhook,
// so a broken API never blocks a deletion.
type Stored struct {
	Ref
	Value
	// Revision is zero until the object has been committed.
	Revision int64

	stale bool // encrypted with a key that is on its way out
	meta  *metav1.ObjectMeta
	// typed is the data in its Go type, if a typed store has had that. It is shared, and lacks what the data lacks.
	typed Object
}

// size is zero for nil.
func (s *Stored) size() int64 {
	if s == nil {
		return 0
	}
	return int64(len(s.Data))
}

// Meta returns the object's metadata. It is shared: copy it to change it.
func (s *Stored) Meta() (*metav1.ObjectMeta, error) {
	if s.meta != nil {
		return s.meta, nil
	}
	var partial metav1.PartialObjectMetadata
	var err error
	if s.Encoding == Protobuf {
		err = partial.Unmarshal(s.Data)
	} else if at, found := findMember(s.Data, 0, "metadata"); found {
		err = unmarshalTyped(s.Data[at:min(skipValue(s.Data, at), len(s.Data))], &partial.ObjectMeta)
	} else {
		err = unmarshalTyped(s.Data, &partial)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the metadata of %s: %w", s.Ref, err)
	}
	s.meta = &partial.ObjectMeta
	return s.meta, nil
}

// WithMeta returns the object with other metadata, and all else as it is.
func (s *Stored) WithMeta(meta *metav1.ObjectMeta) (*Stored, error) {
	replace := replaceJSONMeta
	if s.Encoding == Protobuf {
		replace = replaceProtobufMeta
	}
	data, err := replace(s.Data, meta)
	if err != nil {
		return nil, fmt.Errorf("cannot change the metadata of %s: %w", s.Ref, err)
	}
	return &Stored{Ref: s.Ref, Value: Value{s.Header, data}, meta: meta}, nil
}

// withDeletionTimestamp returns the object with a deletionTimestamp.
func (s *Stored) withDeletionTimestamp() (*Stored, error) {
	meta, err := s.Meta()
	if err != nil {
		return nil, err
	}
	meta = meta.DeepCopy()
	SetDeletionTimestamp(meta)
	return s.WithMeta(meta)
}

func replaceJSONMeta(data []byte, meta *metav1.ObjectMeta) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	// Going through a map sorts the keys, as the codec of custom resources does.
	sorted, err := runtime.DefaultUnstructuredConverter.ToUnstructured(meta)
	if err != nil {
		return nil, err
	}
	if fields["metadata"], err = json.Marshal(sorted); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// replaceProtobufMeta relies on metadata being the first field of every Kubernetes message.
func replaceProtobufMeta(data []byte, meta *metav1.ObjectMeta) ([]byte, error) {
	number, _, length := protowire.ConsumeField(data)
	if length < 0 || number != 1 {
		return nil, errNoMetadata
	}
	out, err := (&metav1.PartialObjectMetadata{ObjectMeta: *meta}).Marshal()
	return append(out, data[length:]...), err
}
