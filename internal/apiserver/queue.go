package apiserver

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
	"k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/fairqueue"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// withQueue has a request wait in its caller's queue before it may be authorized.
func (h *handler) withQueue(next http.Handler) http.Handler {
	if h.FlowControl == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		who, _ := request.UserFrom(ctx)
		if isExempt(ctx, who) {
			next.ServeHTTP(w, req)
			return
		}
		info, _ := request.RequestInfoFrom(ctx)
		tenants := stateOf(ctx).payers
		ticket, err := h.FlowControl.Enter(ctx, fairqueue.Request{
			Flow: queueHash(tenants.request), Own: queueHash(tenants.caller), Caller: callerOf(who), Kind: kindOf(info),
		})
		if err != nil {
			failInQueue(w, req, err)
			return
		}
		defer ticket.Leave()
		own := accounting.From(ctx)
		own.Ticket = ticket
		ctx = accounting.With(ctx, own)
		if info.Verb == "watch" {
			ctx = flowcontrol.WithInitializationSignal(ctx, leaveOnSignal{ticket})
		}
		next.ServeHTTP(w, setContext(ctx, req))
	})
}

// withSeat follows authorization. It moves a queued request to its workspace's share, and sees to it that a slow client holds up nobody.
func withSeat(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		ticket := accounting.From(ctx).Ticket
		if ticket == nil {
			next.ServeHTTP(w, req)
			return
		}
		if err := ticket.Authorized(ctx); err != nil {
			failInQueue(w, req, err)
			return
		}
		if req.ContentLength != 0 {
			req.Body = &pausingBody{req.Body, ctx, ticket}
		}
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(&pausingWriter{w, ctx, ticket}), req)
	})
}

// isExempt reports what must get through a flood: whoever is mending it or looking at it, and what other requests wait for.
func isExempt(ctx context.Context, who user.Info) bool {
	parsed := addressOf(ctx)
	return userinfo.In(who, userinfo.Masters) || isMembersCall(ctx) ||
		(parsed.path == "" && (isHealthPath(parsed.rest) || parsed.rest == metricsPath))
}

var hashSeed = maphash.MakeSeed()

func queueHash[T comparable](value T) uint64 { return maphash.Comparable(hashSeed, value) }

// callerOf counts as one all the names that a workspace can make up: its service accounts, and whoever is impersonated in it.
func callerOf(who user.Info) uint64 {
	if origin := userinfo.Origin(who); origin != "" {
		return queueHash([2]string{"workspace", string(origin)})
	}
	return queueHash([2]string{"user", who.GetName()})
}

func kindOf(info *request.RequestInfo) uint64 {
	if !info.IsResourceRequest {
		first, _, _ := strings.Cut(strings.TrimPrefix(info.Path, "/"), "/")
		return queueHash(first)
	}
	return queueHash([...]string{info.Verb, info.APIGroup, info.Resource, info.Subresource})
}

func failInQueue(w http.ResponseWriter, req *http.Request, err error) {
	if refusal, ok := errors.AsType[fairqueue.Refusal](err); ok {
		err = apierrors.NewTooManyRequests(
			fmt.Sprintf("too many requests for this workspace and its tenant: %s; send fewer at once, or cheaper ones", refusal), 1)
	}
	fail(w, req, err)
}

// leaveOnSignal gives up a watch's seat once it has sent its initial events.
type leaveOnSignal struct{ ticket *fairqueue.Ticket }

func (l leaveOnSignal) Signal() { l.ticket.Leave() }

// Wait is called only by the upstream filter.
func (leaveOnSignal) Wait() {}

type pausingBody struct {
	io.ReadCloser
	ctx    context.Context
	ticket *fairqueue.Ticket
}

func (b *pausingBody) Read(into []byte) (int, error) {
	b.ticket.Pause()
	defer b.ticket.Resume(b.ctx)
	return b.ReadCloser.Read(into)
}

type pausingWriter struct {
	http.ResponseWriter
	ctx    context.Context
	ticket *fairqueue.Ticket
}

func (w *pausingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *pausingWriter) Write(content []byte) (int, error) {
	w.ticket.Pause()
	defer w.ticket.Resume(w.ctx)
	return w.ResponseWriter.Write(content)
}

func (w *pausingWriter) Flush() {
	w.ticket.Pause()
	defer w.ticket.Resume(w.ctx)
	w.ResponseWriter.(http.Flusher).Flush()
}
