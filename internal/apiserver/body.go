package apiserver

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// withBodyCheck refuses a body that would cost the decoders far more than its size.
func withBodyCheck(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); info.IsResourceRequest && req.ContentLength != 0 {
			body, err := readChecked(req)
			if err != nil {
				fail(w, req, err)
				return
			}
			req.Body = io.NopCloser(bytes.NewReader(body))
		}
		next.ServeHTTP(w, req)
	})
}

func readChecked(req *http.Request) ([]byte, error) {
	// A length that is only claimed gets little room, until the tenant has been made to answer for it.
	const trusted, copies = 32 << 10, 4
	ctx, claim := req.Context(), accounting.From(req.Context()).Memory
	body := bytes.NewBuffer(make([]byte, 0, min(max(req.ContentLength, 0), trusted)+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(req.Body, trusted))
	if err == nil && body.Len() == trusted {
		length := int64(inputlimit.MaxBodyBytes)
		if req.ContentLength > 0 {
			length = min(length, req.ContentLength)
		}
		if err := claim.Hold(ctx, copies*length); err != nil {
			return nil, err
		}
		_, err = body.ReadFrom(io.LimitReader(req.Body, inputlimit.MaxBodyBytes+1-trusted))
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
	}
	if body.Len() > inputlimit.MaxBodyBytes {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprint("limit is ", inputlimit.MaxBodyBytes))
	}
	mediaType, _, _ := strings.Cut(strings.ToLower(req.Header.Get("Content-Type")), ";")
	check, measure := inputlimit.CheckJSON, inputlimit.Overhead
	switch {
	case strings.Contains(mediaType, "yaml"):
		check = func(text []byte) error { return inputlimit.CheckYAML(text, inputlimit.MaxBodyBytes) }
	case strings.Contains(mediaType, "protobuf"):
		check, measure = func([]byte) error { return nil }, inputlimit.ProtobufOverhead // only a CRD can nest, and its decoder checks
	}
	overhead := measure(body.Bytes())
	if err := inputlimit.CheckOverhead(overhead); err != nil {
		return nil, err
	}
	if err := claim.Hold(ctx, copies*int64(body.Len())+overhead); err != nil {
		return nil, err
	}
	return body.Bytes(), check(body.Bytes())
}
