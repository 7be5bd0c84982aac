package apiserver

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/munnerz/goautoneg"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/coppice-dev/coppice/internal/apiserver/openapi"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	openAPIV2Path = "/openapi/v2"
	openAPIV3Path = "/openapi/v3"

	jsonType       = "application/json"
	openAPIV2Proto = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
	openAPIV3Proto = "application/com.github.proto-openapi.spec.v3.v1.0+protobuf"
)

// buildID enters the hash of each document, which clients cache for ever and which another build may render differently.
var buildID = func() string {
	info, _ := debug.ReadBuildInfo()
	return kv.Hash(fmt.Sprint(info))
}()

// withCurrentSchemas starts over when a schema is replaced while its document is being built.
func (h *handler) withCurrentSchemas(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		err := serve(w, req)
		for errors.Is(err, customresource.ErrOutdated) {
			if err = h.catchUp(req.Context()); err == nil {
				err = serve(w, req)
			}
		}
		if err != nil {
			fail(w, req, err)
		}
	}
}

func (h *handler) serveOpenAPIV2(w http.ResponseWriter, req *http.Request) error {
	entries, err := h.apiSet(req.Context())
	if err != nil {
		return err
	}
	return sendDocument(w, req, entries, []string{jsonType, openAPIV2Proto}, func(request openapi.Request) ([]byte, error) {
		return h.documents.V2(h.DB.Read(req.Context()), request)
	})
}

func (h *handler) serveOpenAPIV3(w http.ResponseWriter, req *http.Request) error {
	ctx := req.Context()
	all, err := h.apiSet(ctx)
	if err != nil {
		return err
	}
	name := strings.Trim(strings.TrimPrefix(addressOf(ctx).rest, openAPIV3Path), "/")
	if name == "" {
		return sendDocument(w, req, all, []string{jsonType}, func(request openapi.Request) ([]byte, error) {
			return h.documents.V3Index(h.DB.Read(ctx), request, openAPIV3URL)
		})
	}
	entries, exists := openapi.ByDocument(all)[name]
	if !exists {
		return errNoRoute
	}
	return sendDocument(w, req, entries, []string{jsonType, openAPIV3Proto}, func(request openapi.Request) ([]byte, error) {
		content, err := h.documents.V3(h.DB.Read(ctx), name, request)
		if err == nil && req.URL.Query().Get("hash") == request.Hash {
			w.Header().Set("Cache-Control", "private, immutable, max-age=31536000")
		}
		return content, err
	})
}

// openAPIV3URL has no prefix, since clients put their own in front.
func openAPIV3URL(name string, entries []*catalog.Entry) string {
	return openAPIV3Path + "/" + name + "?hash=" + hashOf(entries)
}

// sendDocument answers with the form of a document that the client prefers.
func sendDocument(
	w http.ResponseWriter, req *http.Request, entries []*catalog.Entry, mediaTypes []string, build func(openapi.Request) ([]byte, error),
) error {
	w.Header()["Vary"] = []string{"Accept", "Accept-Encoding"}
	// client-go spells the protobuf types with an "@", which a media type must not have.
	accept := strings.ReplaceAll(cmp.Or(strings.Join(req.Header.Values("Accept"), ","), "*/*"), "@", ".")
	mediaType := goautoneg.Negotiate(accept, mediaTypes)
	if mediaType == "" {
		return negotiation.NewNotAcceptableError(mediaTypes)
	}
	request := openapi.Request{Entries: entries, Hash: hashOf(entries), Format: openapi.JSON, Gzip: acceptsGzip(req)}
	if mediaType != jsonType {
		request.Format = openapi.Protobuf
	}
	// A tenant whose clients sit on large documents gets no further one.
	if err := accounting.From(req.Context()).Memory.Hold(req.Context(), 1<<20); err != nil {
		return err
	}
	content, err := build(request)
	if err != nil {
		return err
	}
	// The cache may let go of it before a slow client does.
	accounting.From(req.Context()).Memory.Keep(int64(len(content)))
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("Etag", strconv.Quote(request.Tag()))
	if request.Gzip {
		w.Header().Set("Content-Encoding", "gzip")
	}
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(content))
	return nil
}

func acceptsGzip(req *http.Request) bool {
	for offer := range strings.SplitSeq(strings.Join(req.Header.Values("Accept-Encoding"), ","), ",") {
		coding, weight, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(offer, " ", "")), ";q=")
		if coding == "gzip" {
			q, err := strconv.ParseFloat(cmp.Or(weight, "1"), 64)
			return err == nil && q > 0
		}
	}
	return false
}
