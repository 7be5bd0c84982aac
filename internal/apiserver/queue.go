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

	"github.com/coppice-dev/coppice/internal/base/account"
	"github.com/coppice-dev/coppice/internal/base/fairqueue"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// withQueue has a request wait for its turn, be authorized, and then go on to next.
func (h *handler) withQueue(next http.Handler) http.Handler {
	unqueued := h.withAuthorization(next)
	if h.FlowControl == nil {
		return unqueued
	}
	queued := h.withAuthorization(withTurn(next))
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		who, _ := request.UserFrom(ctx)
		if isExempt(ctx, who) {
			unqueued.ServeHTTP(w, req)
			return
		}
		info, _ := request.RequestInfoFrom(ctx)
		tenants := payersOf(ctx)
		ticket, err := h.FlowControl.Enter(ctx, fairqueue.Request{
			Flow: queueHash(tenants.request), Own: queueHash(tenants.caller), Caller: callerOf(who), Kind: kindOf(info),
		})
		if err != nil {
			failInQueue(w, req, err)
			return
		}
		defer ticket.Leave()
		own := account.From(ctx)
		own.Ticket = ticket
		ctx = account.With(ctx, own)
		if info.Verb == "watch" {
			ctx = flowcontrol.WithInitializationSignal(ctx, leaveOnSignal{ticket})
		}
		queued.ServeHTTP(w, req.WithContext(ctx))
	})
}

// withTurn follows authorization. It sees to it that a slow client holds up nobody.
func withTurn(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		ticket := account.From(ctx).Ticket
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

// leaveOnSignal ends a watch's turn once it has sent its initial events.
type leaveOnSignal struct{ ticket *fairqueue.Ticket }

func (l leaveOnSignal) Signal() { l.ticket.Leave() }

// Wait is called only by the stock filter.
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
