package serve

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/custom"
	"github.com/coppice-dev/coppice/internal/store"
)

const (
	openAPIV3Path  = "/openapi/v3"
	openAPIV3Proto = "application/com.github.proto-openapi.spec.v3.v1.0+protobuf"
)

// buildID enters the hash of each document, which clients cache for ever and which another build may render differently.
var buildID = func() string {
	info, _ := debug.ReadBuildInfo()
	return store.Hash(fmt.Sprint(info))
}()

// byGroupVersion sorts entries by the paths of their documents, such as "apis/example.io/v1".
func byGroupVersion(entries []*catalog.Entry) map[string][]*catalog.Entry {
	sorted := map[string][]*catalog.Entry{}
	for _, entry := range entries {
		for _, v := range entry.Versions {
			key := path.Join("apis", entry.Group, v.Name)
			if entry.Group == "" {
				key = path.Join("api", v.Name)
			}
			sorted[key] = append(sorted[key], entry)
		}
	}
	return sorted
}

// withCurrentSchemas starts over when a schema is replaced while its document is being built.
func (h *handler) withCurrentSchemas(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		err := serve(w, req)
		for errors.Is(err, custom.ErrOutdated) {
			if err = h.catchUp(req.Context()); err == nil {
				err = serve(w, req)
			}
		}
		if err != nil {
			fail(w, req, err)
		}
	}
}

func (h *handler) serveOpenAPIV3(w http.ResponseWriter, req *http.Request) error {
	ctx := req.Context()
	all, err := h.apiSet(ctx)
	if err != nil {
		return err
	}
	documents := byGroupVersion(all)
	name := strings.Trim(strings.TrimPrefix(addressOf(ctx).rest, openAPIV3Path), "/")
	if name == "" {
		// Clients put their own prefix in front of these URLs.
		index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
		for name, entries := range documents {
			index.Paths[name] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: openAPIV3Path + "/" + name + "?hash=" + hashOf(entries)}
		}
		encoded, err := json.Marshal(index)
		if err == nil {
			sendDocument(w, req, "application/json", hashOf(all), encoded)
		}
		return err
	}
	entries := documents[name]
	if entries == nil {
		return errNoRoute
	}

	hash, mediaType := hashOf(entries), "application/json"
	if strings.Contains(req.Header.Get("Accept"), "proto-openapi.spec.v3") {
		mediaType = openAPIV3Proto
	}
	encoded, err := h.documents.Get(h.DB.Read(ctx), name+mediaType+hash, func(r *store.Reader) ([]byte, int, error) {
		encoded, err := buildOpenAPIV3(r, entries, path.Base(name))
		if err == nil && mediaType == openAPIV3Proto {
			encoded, err = handler3.ToV3ProtoBinary(encoded)
		}
		return encoded, len(encoded), err
	})
	if err != nil {
		return err
	}
	if req.URL.Query().Get("hash") == hash {
		w.Header().Set("Cache-Control", "private, immutable, max-age=31536000")
	}
	sendDocument(w, req, mediaType, hash, encoded)
	return nil
}

// buildOpenAPIV3 merges the documents of single resources. They repeat the
// schemas that all share, such as ObjectMeta, and the first one's stand.
func buildOpenAPIV3(r *store.Reader, entries []*catalog.Entry, version string) ([]byte, error) {
	merged := &spec3.OpenAPI{
		Version: "3.0.0", Info: &spec.Info{InfoProps: spec.InfoProps{Title: "Coppice", Version: Version.GitVersion}},
		Paths: &spec3.Paths{Paths: map[string]*spec3.Path{}}, Components: &spec3.Components{Schemas: map[string]*spec.Schema{}},
	}
	for _, entry := range slices.Backward(entries) {
		implementation, err := entry.Load(r)
		if err != nil {
			return nil, err
		}
		part, err := implementation.OpenAPIV3(version)
		if err != nil {
			return nil, fmt.Errorf("cannot describe %s: %w", entry.GroupResource(), err)
		}
		maps.Copy(merged.Paths.Paths, part.Paths.Paths)
		maps.Copy(merged.Components.Schemas, part.Components.Schemas)
	}
	return json.Marshal(merged)
}

func sendDocument(w http.ResponseWriter, req *http.Request, mediaType, hash string, content []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Vary", "Accept")
	w.Header().Set("Etag", strconv.Quote(hash))
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(content))
}
