package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Only these headers pass a mount. Any other may be a credential, or claim an identity, or act on this server's origin in a browser.
var (
	headersBothWays = []string{
		"Connection", "Content-Encoding", "Content-Type", "Sec-Websocket-Extensions", "Sec-Websocket-Protocol", "Upgrade",
		"X-Stream-Protocol-Version",
	}
	headersToTarget = slices.Concat(headersBothWays, []string{
		"Accept", "Accept-Encoding", "If-None-Match", "Sec-Websocket-Key", "Sec-Websocket-Version", "User-Agent", hopsHeader,
	})
	headersFromTarget = slices.Concat(headersBothWays, []string{
		"Content-Length", "Etag", "Retry-After", "Sec-Websocket-Accept", "Vary", "Warning", "X-Accepted-Stream-Protocol-Versions",
	})
)

func keepOnly(header http.Header, names []string) {
	maps.DeleteFunc(header, func(name string, _ []string) bool { return !slices.Contains(names, name) })
}

// dropTokenProtocols removes the bearer token that a browser sends as a WebSocket protocol.
func dropTokenProtocols(header http.Header) {
	const name = "Sec-Websocket-Protocol"
	offered := slices.DeleteFunc(strings.Split(strings.Join(header[name], ","), ","), func(protocol string) bool {
		return protocol == "" || strings.Contains(protocol, "bearer.authorization.k8s.io")
	})
	header.Del(name)
	if len(offered) > 0 {
		header.Set(name, strings.TrimSpace(strings.Join(offered, ",")))
	}
}

func (h *handler) proxyToMount(w http.ResponseWriter, req *http.Request, target *MountTarget) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	rest, lasting := addressOf(ctx).rest, lasts(ctx)
	if slices.Contains(strings.Split(rest, "/"), "..") {
		fail(w, req, apierrors.NewBadRequest("a path must not lead out of its mount"))
		return
	}
	if lasting {
		go func() {
			select {
			case <-h.Stopping:
				cancel()
			case <-ctx.Done():
			}
		}()
	}
	caller, _ := request.UserFrom(ctx)
	proxy := httputil.ReverseProxy{
		Transport: target.Transport, ErrorLog: log.New(io.Discard, "", 0), // it would tell only of those who hang up
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.Host, p.Out.Trailer = "", nil
			p.Out.URL = &url.URL{Scheme: target.URL.Scheme, Host: target.URL.Host, Path: target.URL.Path + rest,
				RawQuery: p.In.URL.RawQuery}
			keepOnly(p.Out.Header, headersToTarget)
			dropTokenProtocols(p.Out.Header)
			p.Out.Header.Set(auditapi.HeaderAuditID, audit.GetAuditIDTruncated(ctx))
			target.Identify(p.Out.Header, caller)
		},
		ModifyResponse: func(response *http.Response) error { return confineResponse(response, lasting) },
		ErrorHandler: func(w http.ResponseWriter, req *http.Request, err error) {
			fail(w, req, statusError(http.StatusBadGateway, "BadGateway", fmt.Sprintf("the mount's target cannot be used: %.500v", err)))
		},
	}
	proxy.ServeHTTP(w, req.WithContext(ctx))
}

// confineResponse keeps a target's answer from passing for one of this server's.
func confineResponse(response *http.Response, lasting bool) error {
	switch code := response.StatusCode; {
	case code == http.StatusUnauthorized:
		return errors.New("it refuses the mount's credential")
	case code == http.StatusMisdirectedRequest, code/100 == 3 && code != http.StatusNotModified:
		// A client would follow a redirect with its own token.
		return fmt.Errorf("it has answered %d, and a mount leads nowhere else", code)
	case code == http.StatusOK && lasting:
		response.Body = quietEnd{response.Body}
	}
	keepOnly(response.Header, headersFromTarget)
	response.Header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	response.Header.Set("X-Content-Type-Options", "nosniff")
	return nil
}

// quietEnd lets the client of a stream see an ordinary end, however that breaks off, so that it resumes.
type quietEnd struct{ io.ReadCloser }

func (q quietEnd) Read(into []byte) (int, error) {
	n, err := q.ReadCloser.Read(into)
	if err != nil {
		err = io.EOF
	}
	return n, err
}
