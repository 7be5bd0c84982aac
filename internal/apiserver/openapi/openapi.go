package openapi

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"

	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Format is how a document is encoded.
type Format string

// The formats. In v2 they also differ in what they say of custom kinds: see faithfulSchema.
const (
	JSON     Format = "json"
	Protobuf Format = "protobuf"
)

// Request names one form of a document.
type Request struct {
	Entries []*catalog.Entry
	// Hash is equal for two requests only if their entries are.
	Hash   string
	Format Format
	Gzip   bool
}

// Tag is equal for two requests for a document only if they get the same bytes.
func (r Request) Tag() string {
	tag := r.Hash + "-" + string(r.Format)
	if r.Gzip {
		tag += "-gzip"
	}
	return tag
}

// Documents builds on demand, and keeps its results in the store's cache. They
// are shared: do not modify them. After customresource.ErrOutdated, look the entries up again.
type Documents struct {
	info spec.Info

	documents kv.Memo[[]byte]
	parts     kv.Memo[[]item]
	common    kv.Memo[item]
	templates kv.Memo[*template]
}

// New returns the documents of a server of that version.
func New(serverVersion string) *Documents {
	return &Documents{info: spec.Info{InfoProps: spec.InfoProps{Title: "Coppice", Version: serverVersion}}}
}

// document keeps only the form that was asked for. Nearly all clients take gzip, which is a fraction of the size.
func (d *Documents) document(r *kv.Reader, name string, request Request, build func(*kv.Reader) ([]byte, error)) ([]byte, error) {
	return d.documents.Get(r, name+"/"+request.Tag(), func(r *kv.Reader) ([]byte, int, error) {
		content, err := build(r)
		if err == nil && request.Gzip {
			content, err = compress(content)
		}
		return content, cap(content), err
	})
}

func compress(content []byte) ([]byte, error) {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(content)
	err = errors.Join(err, writer.Close())
	return bytes.Clone(compressed.Bytes()), err
}

func cannotDescribe(entry *catalog.Entry, err error) error {
	return fmt.Errorf("cannot describe %s: %w", entry.GroupResource(), err)
}
