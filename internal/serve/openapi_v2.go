package serve

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stockhandler "k8s.io/kube-openapi/pkg/handler"

	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/store"
)

const (
	openAPIV2Path  = "/openapi/v2"
	openAPIV2Proto = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
)

// The stock rendering drops what v2 cannot say, such as the fields beside
// x-kubernetes-preserve-unknown-fields. The clients that ask for protobuf only
// validate with it. Those that ask for JSON derive types from it, and lose data.
var errNoOpenAPIV2JSON = statusError(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
	openAPIV2Path+" is served only as "+openAPIV2Proto+": for JSON, use "+openAPIV3Path)

func (h *handler) serveOpenAPIV2(w http.ResponseWriter, req *http.Request) error {
	// Older clients spell the type with an "@" before its version.
	if !strings.Contains(req.Header.Get("Accept"), "proto-openapi.spec.v2") {
		return errNoOpenAPIV2JSON
	}
	entries, err := h.apiSet(req.Context())
	if err != nil {
		return err
	}
	hash := hashOf(entries)
	encoded, err := h.documents.Get(h.DB.Read(req.Context()), openAPIV2Path+hash, func(r *store.Reader) ([]byte, int, error) {
		encoded, err := h.buildOpenAPIV2(r, entries)
		return encoded, len(encoded), err
	})
	if err == nil {
		sendDocument(w, req, openAPIV2Proto, hash, encoded)
	}
	return err
}

// buildOpenAPIV2 merges the documents of single resources. Those are cached too,
// because rendering is slow and most of them are the same in every workspace.
func (h *handler) buildOpenAPIV2(r *store.Reader, entries []*catalog.Entry) ([]byte, error) {
	var (
		paths       []*openapiv2.NamedPathItem
		definitions []*openapiv2.NamedSchema
		parameters  []*openapiv2.NamedParameter
	)
	for _, entry := range entries {
		for _, v := range entry.Versions {
			encoded, err := h.documents.Get(r, openAPIV2Path+"/"+v.Name+"/"+entry.Hash, func(r *store.Reader) ([]byte, int, error) {
				encoded, err := renderOpenAPIV2(r, entry, v.Name)
				return encoded, len(encoded), err
			})
			part := &openapiv2.Document{}
			if err == nil {
				err = proto.Unmarshal(encoded, part)
			}
			if err != nil {
				return nil, fmt.Errorf("cannot describe %s: %w", entry.GroupResource(), err)
			}
			paths = append(paths, part.GetPaths().GetPath()...)
			definitions = append(definitions, part.GetDefinitions().GetAdditionalProperties()...)
			parameters = append(parameters, part.GetParameters().GetAdditionalProperties()...)
		}
	}
	return proto.Marshal(&openapiv2.Document{
		Swagger: "2.0", Info: &openapiv2.Info{Title: "Coppice", Version: Version.GitVersion},
		Paths:       &openapiv2.Paths{Path: firstOfEachName(paths)},
		Definitions: &openapiv2.Definitions{AdditionalProperties: firstOfEachName(definitions)},
		Parameters:  &openapiv2.ParameterDefinitions{AdditionalProperties: firstOfEachName(parameters)},
	})
}

func renderOpenAPIV2(r *store.Reader, entry *catalog.Entry, version string) ([]byte, error) {
	implementation, err := entry.Load(r)
	if err != nil {
		return nil, err
	}
	document, err := implementation.OpenAPIV2(version)
	if err != nil {
		return nil, err
	}
	document.Definitions = stockhandler.PruneDefaults(document.Definitions)
	encoded, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	return stockhandler.ToProtoBinary(encoded)
}

func firstOfEachName[T interface{ GetName() string }](items []T) []T {
	slices.SortStableFunc(items, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return slices.CompactFunc(items, func(a, b T) bool { return a.GetName() == b.GetName() })
}
